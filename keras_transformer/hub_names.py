"""Telling a name on the Hugging Face Hub from a path, since both may look like `one/two`."""

import difflib
import re
from pathlib import Path

from keras_transformer.files import StrPath

# Someone who types one of these means a folder, even if they are in the wrong directory.
_USUAL_FOLDERS = ("checkpoints", "data", "exports", "models", "out", "outputs", "runs", "savedmodels", "tmp")


def has_form_of_hub_name(name: StrPath) -> bool:
    return isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII) is not None


def is_hub_name(model: StrPath) -> bool:
    """Whether a MODEL means the Hub. It does not if it could be a path, even a mistyped one."""
    if not has_form_of_hub_name(model):
        return False
    owner, name = Path(model).parts
    folders = [*_USUAL_FOLDERS, *(path.name for path in Path().iterdir() if path.is_dir())]
    return not (
        Path(owner).exists() or name.isdigit() or difflib.get_close_matches(owner, folders, cutoff=0.8)
    )
