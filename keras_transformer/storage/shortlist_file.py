"""A shortlist as a file. It lists tokens by their pieces, so that another vocabulary is noticed."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from keras_transformer.errors import InputError
from keras_transformer.manifests import read_versioned
from keras_transformer.options.search import SearchOptions

FORMAT_VERSION = 1


def shortlist_json(pieces: Sequence[str]) -> str:
    fields = {"format_version": FORMAT_VERSION, "shortlist": list(pieces)}
    return json.dumps(fields, ensure_ascii=False, indent=0) + "\n"


def with_shortlist_read(options: SearchOptions) -> SearchOptions:
    """The options with the pieces in place of the path of a shortlist, so that they can be stored."""
    if not isinstance(options.shortlist, str | os.PathLike):
        return options
    if not (path := Path(options.shortlist)).is_file():
        raise InputError(f"There is no file {path}. The `shortlist` command writes one.")
    fields, _ = read_versioned(path.parent, path.name, FORMAT_VERSION)
    if not (fields.get("shortlist") and isinstance(fields["shortlist"], list)):
        raise InputError(f"{path} holds no shortlist. The `shortlist` command writes one.")
    return options.replace(shortlist=fields["shortlist"])
