"""TMX translation memories."""

from collections.abc import Iterator
from pathlib import Path

from keras_transformer.formats.languages import Unit, tag_or_name
from keras_transformer.formats.reading import ReadOptions
from keras_transformer.formats.xml import XML_NAMESPACE, local_name, segment_text, stream_elements


def read_tmx(path: Path, options: ReadOptions) -> Iterator[Unit]:
    source_language = None
    for element in stream_elements(path, options.encoding, "header", "tu"):
        if local_name(element) == "header":
            source_language = tag_or_name(element.get("srclang", ""))
            continue
        texts: dict[str, str] = {}
        for segment in element.iter("{*}seg"):
            variant = segment.getparent()
            if language := variant.get(f"{XML_NAMESPACE}lang") or variant.get("lang"):
                texts.setdefault(tag_or_name(language), segment_text(segment, path))
        yield Unit(element.sourceline, texts, source_language)
