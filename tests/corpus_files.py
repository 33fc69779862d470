"""Writing small corpora in every format, for the readers' tests."""

import csv
import io
import json
import os
from pathlib import Path
from xml.sax.saxutils import escape

import pytest

XML_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'
PAIRS = [("A dog runs.", "Ein Hund läuft."), ("Hello, Tom!", "Grüß dich, Tom!"), ("Thanks.", "Danke.")]


def write(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def public_data(*names):
    folder = os.environ.get("KERAS_TRANSFORMER_TEST_DATA")
    if not folder:
        pytest.skip("KERAS_TRANSFORMER_TEST_DATA does not name a folder of public corpora")
    return [Path(folder, name) for name in names]


def lines(texts):
    return "".join(f"{text}\n" for text in texts)


def as_tsv(pairs):
    return lines("\t".join(pair) for pair in pairs)


def as_csv(pairs, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(pairs)
    return text.getvalue().replace("\r\n", "\n")


def as_json_lines(records):
    return lines(json.dumps(record, ensure_ascii=False) for record in records)


def _xml_text(text):
    return escape(text, {"\r": "&#13;"})


def tmx_unit(texts):
    variants = (f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in texts.items())
    return f"<tu>{''.join(variants)}</tu>"


def tmx(units, source="en", prologue=XML_DECLARATION):
    return f'{prologue}\n<tmx version="1.4"><header srclang="{source}"/><body>\n{lines(units)}</body></tmx>\n'


def segments(texts):
    return lines(f'<seg id="{number}"> {_xml_text(text)} </seg>' for number, text in enumerate(texts, 1))


def xliff(units, version="1.2"):
    """`units` are pairs of XML text. A target that is None is left out."""
    sides = [f"<source>{a}</source>" + ("" if b is None else f"<target>{b}</target>") for a, b in units]
    root = (
        f'{XML_DECLARATION}\n<xliff version="{version}" xmlns="urn:oasis:names:tc:xliff:document:{version}"'
    )
    if version == "1.2":
        body = lines(f'<trans-unit id="{number}">{each}</trans-unit>' for number, each in enumerate(sides))
        return (
            f'{root}><file source-language="en" target-language="de"><body>\n{body}</body></file></xliff>\n'
        )
    body = lines(f'<unit id="{number}"><segment>{each}</segment></unit>' for number, each in enumerate(sides))
    return f'{root} srcLang="en" trgLang="de"><file id="f">\n{body}</file></xliff>\n'


def _wmt(pairs):
    sources, targets = map(segments, zip(*pairs, strict=True))
    return f'<dataset><doc><src lang="en">{sources}</src><ref lang="de">{targets}</ref></doc></dataset>\n'


def _two_sides(name, render):
    return lambda pairs: {
        name.format(code): render(texts) for code, *texts in zip(("en", "de"), *pairs, strict=True)
    }


# Each takes pairs and gives the text of the file or files, by name.
WRITERS = {
    "text": _two_sides("corpus.{}", lines),
    "tsv": lambda pairs: {"corpus.tsv": as_tsv(pairs)},
    "tatoeba": lambda pairs: {"deu.txt": as_tsv((*pair, "CC-BY 2.0") for pair in pairs)},
    "csv": lambda pairs: {"corpus.csv": as_csv([("source", "target"), *pairs])},
    "semicolons": lambda pairs: {"corpus.csv": as_csv([("English", "German"), *pairs], ";")},
    "jsonl": lambda pairs: {"corpus.jsonl": as_json_lines({"target": b, "source": a} for a, b in pairs)},
    "hugging_face": lambda pairs: {
        "corpus.json": as_json_lines({"id": 1, "translation": {"en": a, "de": b}} for a, b in pairs)
    },
    "tmx": lambda pairs: {
        "corpus.tmx": tmx(tmx_unit({"de": _xml_text(b), "en": _xml_text(a)}) for a, b in pairs)
    },
    "xliff1": lambda pairs: {"corpus.xlf": xliff(map(_xml_text, pair) for pair in pairs)},
    "xliff2": lambda pairs: {"corpus.xliff": xliff((map(_xml_text, pair) for pair in pairs), "2.0")},
    "wmt": lambda pairs: {"corpus.xml": _wmt(pairs)},
    "sgml": _two_sides(
        "corpus.{}.sgm", lambda texts: f'<srcset>\n<doc docid="a">\n{segments(texts)}</doc>\n</srcset>\n'
    ),
    "xml": _two_sides(
        "corpus.{}.xml",
        lambda texts: f"{XML_DECLARATION}\n<mteval>\n<title>Talk</title>\n{segments(texts)}</mteval>\n",
    ),
    "tags": _two_sides(
        "train.tags.en-de.{}", lambda texts: lines(["<url>a</url>", *texts, "<reviewer></reviewer>"])
    ),
}
