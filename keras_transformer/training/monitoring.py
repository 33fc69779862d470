"""What a run shows: curves, attention, embeddings and profiles in TensorBoard, and lines of progress."""

import contextlib
import logging
import math
import os
import string
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.projector import ProjectorConfig
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from tqdm import tqdm

from keras_transformer.data.inspection import printable
from keras_transformer.errors import InputError, require, require_positive
from keras_transformer.files import StrPath, atomic_file, plain_name
from keras_transformer.layers.base import require_tensorflow_backend
from keras_transformer.model import Transformer
from keras_transformer.model.copies import Description, assign_weights, float32_copy, weights_of
from keras_transformer.model.tensorflow_steps import StepStatistics
from keras_transformer.plots.images import figure_bytes
from keras_transformer.storage.exports import writing_to
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.training.distribution import is_chief
from keras_transformer.translator import Translator

HYPERPARAMETERS = "hyperparameters"  # The key in the callbacks' `params` of the summary for the HParams tab.
_SECONDS_AT_A_TERMINAL, _SECONDS_IN_A_FILE = 10, 60  # Between two lines of progress.
_ENTITIES = {ord(character): f"&#{ord(character)};" for character in string.punctuation}

logger = logging.getLogger(__name__)


class Periodic(keras.callbacks.Callback):
    """The base of the callbacks that act at intervals.

    It calls `on_interval` after every `every` steps and after the last step. Without `every`, it does so
    after each epoch.
    """

    def __init__(self, every: int | None) -> None:
        require_tensorflow_backend(f"The callback {type(self).__name__}")
        super().__init__()
        if every is not None:
            require_positive(every=every)
        self.every = every
        self._is_last_epoch = False

    def set_model(self, model: Any) -> None:
        if not isinstance(model, Transformer):
            raise InputError(
                f"{type(self).__name__} needs a `Transformer`. For another model, use Keras's callbacks."
            )
        super().set_model(model)

    @property
    def is_chief(self) -> bool:
        return is_chief(self.model.distribute_strategy)

    def on_interval(self) -> None:
        raise NotImplementedError

    def is_due(self, batch: int) -> bool:
        ends_epoch = self.params["steps"] is not None and batch + 1 >= self.params["steps"]
        if self.every is None:
            return ends_epoch
        return self.model.step % self.every < self.model.steps_per_execution or (
            ends_epoch and self._is_last_epoch
        )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._is_last_epoch = epoch + 1 == self.params["epochs"]

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.is_due(batch):
            self.on_interval()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.params["steps"] is None and self.every is None:  # The epoch's length was not known.
            self.on_interval()


class TrainingCurves(Periodic):
    """Writes loss, perplexity, accuracy, learning rate, gradient norm and target tokens a second.

    Args:
        log_dir: TensorBoard's folder. The curves go to `training` in it, and continue when a run resumes.
        every: each point is the mean of this many steps.
        hyperparameters: shown in the HParams tab, beside the model's architecture.

    Example:
        ```python
        model.fit(dataset, epochs=5, callbacks=[callbacks.TrainingCurves("logs")])
        ```
    """

    def __init__(
        self, log_dir: StrPath, *, every: int = 10, hyperparameters: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(every)
        self._log_dir = Path(log_dir)
        self._hyperparameters = dict(hyperparameters or {})

    def set_params(self, params: dict[str, Any]) -> None:
        """Put the HParams summary into the `params` that all callbacks share, for `Validation` to log too."""
        super().set_params(params)
        values = {
            name: value if isinstance(value, int | float) else printable(str(value))
            for name, value in {**self.model.architecture(), **self._hyperparameters}.items()
        }
        params[HYPERPARAMETERS] = hparams_pb(values, trial_id=printable(str(self._log_dir)))

    def on_train_begin(self, logs: Any = None) -> None:
        self._meter = StepMeter()
        if self.is_chief:
            self._events = EventFile(self._log_dir / "training", self.model.step)
            self._events.add(0, self.params[HYPERPARAMETERS])

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._meter.begin_step()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._meter.end_step(self.model.last_step(), self.model.steps_per_execution)
        super().on_train_batch_end(batch, logs)

    def on_interval(self) -> None:
        means = self._meter.read()
        if self.is_chief:
            self._events.add_scalars(self.model.step, "train", means)


class AttentionImages(Periodic):
    """Translates each sentence, and draws the last layer's attention from the translation to the source.

    Args:
        log_dir: TensorBoard's folder. The images go to `attention` in it.
        every: the interval in steps. The default is after each epoch.

    Example:
        ```python
        images = callbacks.AttentionImages(tokenizer, ["A dog runs."], "logs")
        model.fit(dataset, epochs=5, callbacks=[images])
        ```
    """

    def __init__(
        self, tokenizer: Tokenizer, sentences: Sequence[str], log_dir: StrPath, *, every: int | None = None
    ) -> None:
        super().__init__(every)
        is_text = not isinstance(sentences, str) and all(
            isinstance(text, str) and text.strip() for text in sentences
        )
        require(is_text, "sentences", "a list of strings with text", sentences)
        self._sentences = list(sentences)
        self._log_dir = Path(log_dir)
        self._copy = ModelCopy(tokenizer)

    def on_train_begin(self, logs: Any = None) -> None:
        if self.is_chief:
            self._events = EventFile(self._log_dir / "attention", self.model.step)

    def on_interval(self) -> None:
        if not self.is_chief:
            return
        translator = self._copy.translator(self.model)
        for number, sentence in enumerate(self._sentences, 1):
            figure = translator.attention(sentence, beam_size=1).figure()
            self._events.add_image(self.model.step, f"attention/{number}", figure_bytes(figure, dpi=100))


class EmbeddingProjector(Periodic):
    """Writes the latest embeddings for TensorBoard's projector, each labelled with its piece.

    Args:
        log_dir: TensorBoard's folder. The embeddings go to `embeddings` in it.
        every: the interval in steps. The default is after each epoch.

    Example:
        ```python
        model.fit(dataset, epochs=5, callbacks=[callbacks.EmbeddingProjector(tokenizer, "logs")])
        ```
    """

    def __init__(self, tokenizer: Tokenizer, log_dir: StrPath, *, every: int | None = None) -> None:
        super().__init__(every)
        self._tokenizer, self._folder = tokenizer, Path(log_dir, "embeddings")

    def on_train_begin(self, logs: Any = None) -> None:
        model = self.model
        words = self._tokenizer.with_sizes(model.vocabulary_size, model.target_vocabulary_size)
        model.require_vocabulary(words.vocabulary_size, words.padding_id, words.target_vocabulary_size)
        if not self.is_chief:
            return
        EventFile(self._folder, model.step)  # TensorBoard looks only into folders that have events.
        config = ProjectorConfig()
        for layer, pieces in zip(self._layers(), (words.pieces, words.target_pieces), strict=False):
            config.embeddings.add(tensor_name=layer.name, metadata_path=f"{layer.name}.tsv")
            # The projector skips a blank line, which would shift every later label.
            labels = (printable(piece) if piece.strip() else repr(piece) for piece in pieces)
            self._write(f"{layer.name}.tsv", "".join(f"{label}\n" for label in labels))
        self._write("projector_config.pbtxt", str(config))

    def on_interval(self) -> None:
        if not self.is_chief:
            return
        # TensorBoard reads the embeddings again only when the checkpoint has another name.
        name, tables = (
            f"step-{self.model.step}",
            {layer.name: layer.plain_embeddings() for layer in self._layers()},
        )
        with plain_name(self._folder) as folder, writing_to(self._folder):
            tf.raw_ops.SaveV2(
                prefix=f"{folder}/{name}",
                tensor_names=list(tables),
                shape_and_slices=[""] * len(tables),
                tensors=list(tables.values()),
            )
        self._write("checkpoint", f'model_checkpoint_path: "{name}"\n')
        for path in set(self._folder.glob("step-*")) - set(self._folder.glob(f"{name}.*")):
            path.unlink()

    def _layers(self) -> list[Any]:
        return list(dict.fromkeys([self.model.source_embedding, self.model.target_embedding]))

    def _write(self, name: str, text: str) -> None:
        with atomic_file(self._folder / name) as temporary:
            temporary.write_text(text, "utf-8")


class Profiler(keras.callbacks.Callback):
    """Records the steps from `first` to `last`. Run `fit` inside `recording`, which always ends it."""

    def __init__(self, log_dir: Path, first: int, last: int) -> None:
        super().__init__()
        self._folder, self._steps = log_dir / "training", range(first, last + 1)
        self.recording, self._step = contextlib.ExitStack(), contextlib.ExitStack()
        self._has_begun = False

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if (step := self.model.step + 1) not in self._steps:
            return
        if not self._has_begun:
            self._has_begun = True
            logger.info(f"Profiling steps {step:,} to {self._steps[-1]:,}, into {self._folder}.")
            folder = self.recording.enter_context(plain_name(self._folder))
            self.recording.enter_context(tf.profiler.experimental.Profile(folder))
        self._step.enter_context(tf.profiler.experimental.Trace("train", step_num=step, _r=1))

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._step.close()
        if self.model.step >= self._steps[-1]:
            self.recording.close()


class Progress(keras.callbacks.Callback):
    """Logs lines of progress. It estimates the time left from this process's pace, validations included."""

    def __init__(self, total_steps: int, steps_per_epoch: int) -> None:
        super().__init__()
        self._total_steps, self._steps_per_epoch = total_steps, steps_per_epoch
        self._interval = _SECONDS_AT_A_TERMINAL if sys.stderr.isatty() else _SECONDS_IN_A_FILE
        self._meter = StepMeter()
        self._first: tuple[int, float] | None = None
        self._next_line = 0.0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._first is None:
            logger.info("Compiling the training step.")
        self._meter.begin_step()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._meter.end_step(self.model.last_step())
        step, now = self.model.step, time.monotonic()
        if self._first is None:
            self._first, self._next_line = (step, now), now + _SECONDS_AT_A_TERMINAL
        elif now >= self._next_line or step == self._total_steps:
            self._next_line = now + self._interval
            left = (self._total_steps - step) * (now - self._first[1]) / (step - self._first[0])
            means = self._meter.read()
            logger.info(
                f"Step {step:,} of {self._total_steps:,}, epoch {step / self._steps_per_epoch:.1f}: "
                f"loss {means['loss']:.3f}, accuracy {means['accuracy']:.1%}, "
                f"{means['tokens_per_second']:,.0f} tokens/s, {tqdm.format_interval(left)} left"
            )


class StepMeter:
    """Means over the steps since the last `read`. The speed leaves out the time between steps."""

    def __init__(self) -> None:
        self._steps: list[StepStatistics] = []
        self._speeds: list[tuple[float, float]] = []
        self._started = 0.0
        self._is_compiled = False

    def begin_step(self) -> None:
        self._started = time.perf_counter()

    def end_step(self, statistics: StepStatistics, steps_run: int = 1) -> None:
        self._steps.append(statistics)
        if self._is_compiled:  # The first step's time is mostly that of compiling.
            self._speeds.append((statistics.tokens * steps_run, time.perf_counter() - self._started))
        self._is_compiled = True

    def read(self) -> dict[str, float]:
        steps, speeds, self._steps, self._speeds = self._steps, self._speeds, [], []
        tokens = sum(step.tokens for step in steps) or 1
        means = {
            "loss": sum(step.loss for step in steps) / tokens,
            "perplexity": perplexity(sum(step.negative_log_likelihood for step in steps) / tokens),
            "accuracy": sum(step.correct for step in steps) / tokens,
            "learning_rate": steps[-1].learning_rate,
        }
        if norms := [step.gradient_norm for step in steps if math.isfinite(step.gradient_norm)]:
            means["gradient_norm"] = sum(norms) / len(norms)
        if speeds:
            counts, seconds = zip(*speeds, strict=True)
            means["tokens_per_second"] = sum(counts) / sum(seconds)
        return means


def perplexity(negative_log_likelihood: float) -> float:
    return math.exp(min(negative_log_likelihood, 80))


class ModelCopy:
    """A float32 copy on one device, which translates as the stored model will. It is traced only once."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._translator: Translator | None = None

    def translator(self, model: Transformer, weights: Mapping[str, np.ndarray] | None = None) -> Translator:
        """A translator with the model's present weights, or with `weights`."""
        if self._translator is None or Description.of(self._translator.model) != Description.of(model):
            # Eager and traced runs round differently. Always tracing makes a resumed run's scores equal
            # those of an unbroken one.
            self._translator = Translator(float32_copy(model), self._tokenizer, engine="graph")
        assign_weights(self._translator.model, weights_of(model) if weights is None else weights)
        return self._translator


class EventFile:
    """A new file of TensorBoard events, for a run that goes on after `step`.

    `tf.summary` writes from a thread of its own. This writes at once, so that a killed run loses nothing and
    a full disk is an `OSError`.
    """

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
