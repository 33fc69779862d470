"""SRT and WebVTT. What one speaker says in a cue is translated as one, and wrapped to as many lines."""

import html
import itertools
import re

from keras_transformer.data.readers.subtitles import STYLING, find_cues
from keras_transformer.documents.job import Job
from keras_transformer.documents.pieces import Code, Piece, joined, tag_code

_DASH = r"[-‐–—][ \t]*(?!\d|-)"
_NEXT_SPEAKER = re.compile(rf"\n(?=(?:{STYLING})*(?:{_DASH}|<v[ .]))")
_OPENING_DASH = re.compile(rf"((?:{STYLING})*)({_DASH})")
_REOPENED_STYLE = re.compile(r"</([ibu])>\n<\1>")  # Many editors style each line by itself.
_WORD = re.compile(rf"(?:{STYLING}|[^ \n])+")
# SRT has no escapes, so what would be styling or a timing is written with characters that look like it.
_LOOK_ALIKES = str.maketrans("<>{}", "‹›()")


def rewrite(text: str, job: Job) -> str:
    lines = text.split("\n")
    is_webvtt = text.startswith("WEBVTT")
    result: list[str] = []
    position = 0
    for cue in find_cues(lines, job.name):
        result += lines[position : cue.text.start]
        speeches = _NEXT_SPEAKER.split("\n".join(lines[cue.text])) if lines[cue.text] else []
        result += [_rewrite_speech(speech, is_webvtt, job, cue.text.start + 1) for speech in speeches]
        position = cue.text.stop
    return "\n".join(result + lines[position:])


def _rewrite_speech(speech: str, is_webvtt: bool, job: Job, line: int) -> str:
    text = _REOPENED_STYLE.sub("\n", speech)
    if dash := _OPENING_DASH.match(text):
        pieces = [
            *_pieces(dash[1], is_webvtt),
            Code(dash[2], "mark"),
            *_pieces(text[dash.end() :], is_webvtt),
        ]
    else:
        pieces = _pieces(text, is_webvtt)
    translation = job.translate(pieces, line, is_wrapped=True)
    if translation in (None, joined(pieces)):
        return speech
    written = (
        _escape(piece, is_webvtt) if isinstance(piece, str) else piece.spelling for piece in translation or ()
    )
    return _wrap("".join(written), speech.count("\n") + 1)


def _pieces(text: str, is_webvtt: bool) -> list[Piece]:
    return [
        tag_code(part) if index % 2 else html.unescape(part) if is_webvtt else part
        for index, part in enumerate(re.split(f"({STYLING})", text))
    ]


def _escape(text: str, is_webvtt: bool) -> str:
    text = html.escape(text, quote=False) if is_webvtt else text
    return re.sub(f"{STYLING}|-->", lambda match: match[0].translate(_LOOK_ALIKES), text)


def _wrap(text: str, line_count: int) -> str:
    """Break text into lines of about equal length. Each word goes to the line in which its middle falls."""
    words = _WORD.findall(text)
    widths = [len(re.sub(STYLING, "", word)) + 1 for word in words]
    lines: list[list[str]] = [[] for _ in range(line_count)]
    for word, width, end in zip(words, widths, itertools.accumulate(widths), strict=True):
        lines[int((end - width / 2) / sum(widths) * line_count)].append(word)
    return "\n".join(filter(str.strip, map(" ".join, lines)))
