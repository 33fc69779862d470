"""`keras-transformer translate` for a document, which is read whole and keeps its format."""

import argparse
import sys
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from keras_transformer.data.corpus import corpus_from
from keras_transformer.data.readers.text import open_file
from keras_transformer.documents.formats import format_of
from keras_transformer.documents.memory import Memory
from keras_transformer.documents.source import Source
from keras_transformer.documents.translation import Document, choose_target_language
from keras_transformer.errors import InputError
from keras_transformer.options.corpora import CorpusOptions
from keras_transformer.options.documents import DocumentOptions
from keras_transformer.options.search import SearchOptions
from keras_transformer_cli.commands.models import load_translator
from keras_transformer_cli.commands.output import open_output, progress_bar
from keras_transformer_cli.flags import given_flags


def is_document(arguments: argparse.Namespace) -> bool:
    """Whether the input is other than lines that can be translated as they arrive."""
    return _format(arguments) != "text" or bool(arguments.memory)


def run(arguments: argparse.Namespace) -> None:
    options = given_flags(arguments, SearchOptions)
    given_flags(arguments, DocumentOptions)
    if arguments.json or arguments.n_best is not None or arguments.prefixes:
        raise InputError("--json, --n-best and --prefixes are for lines of text, without --memory.")
    document = Document(_read(arguments.input, arguments.encoding), _format(arguments))
    document.require_fitting_name(arguments.output or "-")
    for path in arguments.memory or ():  # A mistyped name shows before the model is loaded.
        open_file(Path(path)).close()
    with open_output(arguments.output) as output:
        translator = load_translator(arguments, **options)
        language = choose_target_language(translator, arguments.target_language)
        languages = CorpusOptions(source_language=arguments.source_language, target_language=language)
        memory = Memory(corpus_from(arguments.memory, languages) if arguments.memory else ())
        text, _ = document.translate(translator, memory, language, progress_bar)
        output.write(text)


def _format(arguments: argparse.Namespace) -> str:
    return arguments.format or format_of(arguments.input or "-")


def _read(path: str | None, encoding: str | None) -> Source:
    if path is None or path == "-":
        return Source.read(cast(BufferedIOBase, sys.stdin.buffer), "Standard input", encoding)
    with open_file(Path(path)) as file:
        return Source.read(file, path, encoding)
