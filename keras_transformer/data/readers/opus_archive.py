"""The zip archives that OPUS offers in its Moses format: two aligned files, named after their languages."""

import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from keras_transformer.data.readers.aligned import Aligned, Side
from keras_transformer.data.readers.columns import choose_columns, note_direction
from keras_transformer.data.readers.compression import DAMAGE_ERRORS, open_zip
from keras_transformer.data.readers.languages import language_tag
from keras_transformer.data.readers.options import ReadOptions
from keras_transformer.data.readers.text import read_head, read_lines, require_line_feeds
from keras_transformer.errors import InputError


def open_archive(path: Path, options: ReadOptions) -> Aligned:
    archive = open_zip(path)
    names = sorted(filter(_is_side, archive.namelist()))
    if len(names) != 2 or len({PurePosixPath(name).with_suffix("") for name in names}) != 1:
        raise InputError(
            f"{path} holds {', '.join(archive.namelist()[:8]) or 'nothing'}. A zip archive must hold two "
            "aligned files such as Books.de-en.de and Books.de-en.en. Unpack it, and give the files in it."
        )
    languages = [name.rpartition(".")[2] for name in names]
    order = choose_columns(languages, [], options, str(path))
    note_direction([languages[index] for index in order], options, path)
    source, target = (Side(zipfile.Path(archive, names[index]), _read_member) for index in order)
    return Aligned(source, target, options.encoding)


def _is_side(name: str) -> bool:
    """Whether the suffix is a language, or one half of a pair such as `de-en` earlier in the name."""
    stem, _, suffix = PurePosixPath(name).name.rpartition(".")
    is_hidden = not stem or stem.startswith(".")
    return not is_hidden and (suffix in stem.rpartition(".")[2].split("-") or bool(language_tag(suffix)))


def _read_member(member: zipfile.Path, encoding: str | None) -> Iterator[str]:
    try:
        require_line_feeds(read_head(member, encoding), member)
        yield from read_lines(member, encoding)
    except (*DAMAGE_ERRORS, RuntimeError) as error:  # zipfile raises the last for an encrypted member.
        raise InputError(f"Cannot unpack {member}: {error}.") from None
