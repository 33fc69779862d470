"""The JSON file that gives a stored format its version, with checksums of itself and the files beside it."""

import hashlib
import json
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, atomic_file


class NewerFormatError(InputError):
    """Something that a later release stored. It is not damaged, so nothing may fall back from it."""


def write_versioned(
    folder: StrPath, name: str, version: int, fields: Mapping[str, Any], files: Mapping[str, bytes] = {}
) -> None:
    """Write `files` into `folder`, and then the manifest `name`, which holds `fields`."""
    checksums = {file: hashlib.sha256(content).hexdigest() for file, content in files.items()}
    given = {"format_version": version, **fields, "files": checksums}
    as_read = json.loads(json.dumps(given, default=operator.methodcaller("item")))
    manifest = json.dumps({"checksum": _checksum(as_read), **as_read}, indent=2) + "\n"
    for file, content in [*files.items(), (name, manifest.encode())]:
        with atomic_file(Path(folder, file)) as temporary:
            temporary.write_bytes(content)


def read_versioned(folder: StrPath, name: str, version: int) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The fields and the files that `write_versioned` wrote, unless they are damaged or too new."""
    path = Path(folder, name)
    try:
        fields = json.loads(_read(path))
        found, checksums = int(fields["format_version"]), dict(fields.get("files", {}))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: it is not the JSON that was written.") from error
    require_readable(str(path), found, version)
    # The checksum is optional, so that a user who edits a value can delete it.
    if "checksum" in fields and fields.pop("checksum") != _checksum(fields):
        raise InputError(
            f"{path} is damaged: its values differ from those that were written. "
            'If you changed them on purpose, delete its "checksum" line.'
        )
    files = {file: _read(Path(folder, Path(file).name)) for file in checksums}
    for file, content in files.items():
        if hashlib.sha256(content).hexdigest() != checksums[file]:
            raise InputError(f"{Path(folder, file)} is damaged: its checksum differs from that in {name}.")
    return fields, files


def require_readable(subject: str, found: int, newest_known: int) -> None:
    if found > newest_known:
        raise NewerFormatError(
            f"{subject} has format version {found}, which is newer than this release of keras_transformer "
            f"reads ({newest_known}). Upgrade the package."
        )


def _checksum(fields: Mapping[str, Any]) -> str:
    """It covers the values and not the text, so that other indentation or line ends are not damage."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} is missing, so {path.parent} is incomplete.")
    return path.read_bytes()
