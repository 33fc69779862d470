"""`keras-transformer translate`: one line out for each line in, as the lines arrive."""

import argparse
import logging
import sys
from pathlib import Path

from keras_transformer.data.line_stream import read_line_batches
from keras_transformer.errors import require
from keras_transformer.options.search import SearchOptions
from keras_transformer.translator import Hypothesis
from keras_transformer_cli.commands import translate_document
from keras_transformer_cli.commands.models import load_translator
from keras_transformer_cli.commands.output import json_line, open_output, progress_bar
from keras_transformer_cli.flags import given_flags

logger = logging.getLogger("keras_transformer")


def run(arguments: argparse.Namespace) -> None:
    if translate_document.is_document(arguments):
        translate_document.run(arguments)
        return
    options = given_flags(arguments, SearchOptions)
    n = 1 if arguments.n_best is None else arguments.n_best
    require(n >= 1, "n_best", "at least 1", n)
    path = None if arguments.input == "-" else arguments.input
    total = _count_lines(path, arguments.encoding)
    batches = read_line_batches(path, encoding=arguments.encoding)

    with open_output(arguments.output) as output:
        translator = load_translator(arguments, **options)
        beam_size = max(n, translator.options.beam_size)
        if beam_size > translator.options.beam_size:
            logger.info(f"The beam is widened from {translator.options.beam_size} to {n} for --n-best.")
        with progress_bar(total, "lines", output) as progress:
            done = 0
            for lines in batches:
                results = translator.translate_nbest(lines, n, beam_size=beam_size)
                output.writelines(_format(hypotheses, arguments) + "\n" for hypotheses in results)
                output.flush()
                for number, (best, *_) in enumerate(results, done + 1):
                    if best.truncated:
                        progress.clear()
                        logger.warning(f"Line {number}: a sentence or its translation was cut at a limit.")
                done += len(lines)
                progress.update(len(lines))


def _count_lines(path: str | None, encoding: str | None) -> int | None:
    """How many lines a file has; None for a pipe or a terminal.

    This reads the file through, so whatever is wrong with it shows before any work is done.
    """
    if path is not None:
        return sum(map(len, read_line_batches(path, encoding=encoding))) if Path(path).is_file() else None
    if sys.stdin.isatty() or not sys.stdin.buffer.seekable():
        return None
    start = sys.stdin.buffer.tell()
    count = sum(map(len, read_line_batches(None, encoding=encoding)))
    sys.stdin.buffer.seek(start)
    return count


def _format(hypotheses: list[Hypothesis], arguments: argparse.Namespace) -> str:
    """The JSON has the names of an export's outputs."""
    if arguments.n_best is None:
        return json_line(**hypotheses[0]._asdict()) if arguments.json else hypotheses[0].translation
    translations, scores, truncated = zip(*hypotheses, strict=True)
    return json_line(translations=translations, scores=scores, truncated=truncated[0])
