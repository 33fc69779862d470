"""Writing TensorBoard's event files.

`tf.summary` writes from a thread of its own. This writes at once, so that a killed run loses nothing
and a full disk is an `OSError`.
"""

import os
import string
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from keras_transformer.data.inspection import printable
from keras_transformer.files import StrPath

_ENTITIES = {ord(character): f"&#{ord(character)};" for character in string.punctuation}


class EventFile:
    """A new file of events for a run that goes on after `step`."""

    def __init__(self, folder: StrPath, step: int) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        self._path = Path(folder, f"events.out.tfevents.{time.time():.6f}.{os.getpid()}")
        self._append(file_version="brain.Event:2")
        # This makes TensorBoard drop what an earlier process logged beyond its last checkpoint.
        self._append(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, step: int, summary: Summary) -> None:
        self._append(step=step, summary=summary.SerializeToString())

    def add_scalars(self, step: int, group: str, scalars: Mapping[str, float]) -> None:
        values = [{"tag": f"{group}/{name}", "simple_value": value} for name, value in scalars.items()]
        self.add(step, Summary(value=values))

    def add_image(self, step: int, tag: str, png: bytes) -> None:
        self.add(step, Summary(value=[{"tag": tag, "image": {"encoded_image_string": png}}]))

    def add_table(self, step: int, tag: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Punctuation is escaped as HTML entities, because TensorBoard renders text as Markdown."""
        cells = [[printable(cell).translate(_ENTITIES) for cell in row] for row in rows]
        lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells)]
        self.add(step, text_pb(tag, "\n".join(lines)))

    def _append(self, summary: bytes | None = None, **fields: Any) -> None:
        event = Event(wall_time=time.time(), **fields)
        if summary is not None:  # TensorFlow and TensorBoard each have a class of their own for it.
            event.summary.ParseFromString(summary)
        try:
            with self._path.open("ab") as file:
                RecordWriter(file).write(event.SerializeToString())
        except OSError as error:
            raise OSError(
                error.errno, f"Cannot write TensorBoard's log {self._path}: {error.strerror}"
            ) from error
