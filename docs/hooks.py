"""What MkDocs adds to the pages: tables from the option classes, and the files that pages link to."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

from keras_transformer.options.base import Option
from keras_transformer.options.corpora import DocumentOptions, TaskOptions
from keras_transformer.options.search import GenerationOptions, SearchOptions
from keras_transformer.options.training import GROUPS

ROOT = Path(__file__).parent.parent
_GROUP_OF_TABLE = {
    **GROUPS,
    "translator": SearchOptions,
    "task": TaskOptions,
    "documents": DocumentOptions,
    "generate": GenerationOptions,
}
_LINK_OUT_OF_DOCS = re.compile(r"\]\(\.\./([^)#]+)")


def on_files(files: Any, config: Any) -> None:
    """A link from a page to a file of the repository leads to a copy of it as plain text."""
    pages = [page.content_string for page in files.documentation_pages()]
    for path in {path for page in pages for path in _LINK_OUT_OF_DOCS.findall(page)}:
        files.append(File.generated(config, f"source/{path}.txt", abs_src_path=str(ROOT / path)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = _LINK_OUT_OF_DOCS.sub(r"](source/\1.txt", markdown)
    return re.sub(r"<!-- options: (.+?) -->", lambda match: _table(match[1]), markdown)


def _table(name: str) -> str:
    return "\n".join(
        [
            "| Option | Default | Meaning |",
            "|---|---|---|",
            *map(_row, _GROUP_OF_TABLE[name].declared().values()),
        ]
    )


def _row(option: Option) -> str:
    default = "" if option.default in (None, (), dataclasses.MISSING) else f"`{option.default}`"
    choices = f" One of {', '.join(f'`{choice}`' for choice in option.choices)}." if option.choices else ""
    scope = "" if option.is_flag else " Python only."
    return f"| `{option.name}` | {default} | {option.explanation}{choices}{scope} |"
