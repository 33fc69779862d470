"""The table of document formats, and the suffixes of those that are refused."""

from collections.abc import Callable
from pathlib import Path

from keras_transformer.data.readers.compression import content_suffix
from keras_transformer.documents import gettext_catalog, html_page, markdown, plain_text, subtitles, xliff
from keras_transformer.documents.job import Job
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath

# Each format's function and suffixes. `DocumentOptions` offers the names.
FORMATS: dict[str, tuple[Callable[[str, Job], str], str]] = {
    "text": (plain_text.rewrite, ""),
    "po": (gettext_catalog.rewrite, ".po .pot"),
    "xliff": (xliff.rewrite, ".xlf .xliff .sdlxliff .mxliff .mqxliff"),
    "srt": (subtitles.rewrite, ".srt"),
    "vtt": (subtitles.rewrite, ".vtt"),
    "html": (html_page.rewrite, ".html .htm .xhtml"),
    "markdown": (markdown.rewrite, ".md .markdown"),
}
_REFUSED = {
    "an office document": ".doc .docx .odt .rtf .pages .ppt .pptx .odp .xls .xlsx .ods",
    "a PDF file": ".pdf",
    "an e-book": ".epub .mobi",
    "JSON": ".json .jsonl .ndjson .arb .ipynb .xcstrings",
    "YAML": ".yaml .yml",
    "XML": ".xml .resx .tmx .tbx .svg .sgm .sgml .dita .ttml",
    "a table": ".csv .tsv .parquet",
    "a file of keys and values": ".properties .strings .ini .toml .ftl .mo",
    "a kind of subtitles": ".ass .ssa .sub .sbv",
    "a markup language": ".tex .rst .adoc .mdx",
    "an archive": ".zip .tar .tgz .7z .rar",
}


def format_of(path: StrPath) -> str:
    """The format that a file's suffix shows. One that is known but not handled is refused."""
    suffix = content_suffix(Path(path))
    for description, suffixes in _REFUSED.items():
        if suffix in suffixes.split():
            raise InputError(
                f"{path} is {description} ({suffix}), which cannot be translated as a document. Convert it "
                f"to one of these formats, or name its format with --format: {', '.join(FORMATS)}."
            )
    return handled_format(path) or "text"


def handled_format(path: StrPath) -> str | None:
    suffix = content_suffix(Path(path))
    return next((name for name, (_, suffixes) in FORMATS.items() if suffix in suffixes.split()), None)
