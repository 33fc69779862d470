"""A document's text, and how to write it again with the line ends that it had."""

import codecs
import re
from io import BufferedIOBase
from typing import NamedTuple

from keras_transformer.data.readers.text import decode, read_chunks
from keras_transformer.errors import InputError

MAX_DOCUMENT_BYTES = 50_000_000


class Source(NamedTuple):
    name: str
    text: str  # Its lines end in LF.
    line_end: str
    has_byte_order_mark: bool

    @classmethod
    def read(cls, file: BufferedIOBase, name: str, encoding: str | None) -> "Source":
        content = bytearray()
        for chunk in read_chunks(file, name):
            content += chunk
            if len(content) > MAX_DOCUMENT_BYTES:
                raise InputError(f"{name} is over {MAX_DOCUMENT_BYTES // 10**6} MB. Split the document.")
        text = "".join(decode(iter([bytes(content)]), name, encoding))
        line_ends = re.compile(r"\r\n?|\n")
        first = line_ends.search(text)
        has_mark = content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return cls(name, line_ends.sub("\n", text), first[0] if first else "\n", has_mark)

    def in_same_form(self, text: str) -> str:
        return ("\ufeff" if self.has_byte_order_mark else "") + text.replace("\n", self.line_end)
