"""SRT and WebVTT subtitles, as a corpus and as a document."""

import html
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from keras_transformer.errors import InputError
from keras_transformer.formats.passages import Code, Job, Piece, joined, tag_code
from keras_transformer.formats.reading import Pair
from keras_transformer.formats.text import read_lines

_TIME = r"(?:\d+:)?\d\d?:\d\d?[,.]\d{1,3}"
TIMING = rf"[ \t]*({_TIME})[ \t]*-->[ \t]*({_TIME})"
# A tag, a time within a cue, or an override such as `{\an8}`.
STYLING = r"</?[A-Za-z][^<>\n]*>|<\d[\d:.]+>|\{\\[^{}\n]*\}"
_LIKE_A_TIMING = re.compile(r"\s*\d+[:.,].*-->")
_WEBVTT_BLOCK = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)\b")


class Cue(NamedTuple):
    start: float  # In seconds.
    end: float
    text: slice  # Of the file's lines.


def find_cues(lines: list[str], name: object) -> list[Cue]:
    """The cues of a file. A line that is not blank and belongs to no cue or WebVTT block is refused."""
    cues: list[Cue] = []
    # YouTube begins a cue with a line that has only a space.
    padding = {index for index in range(1, len(lines)) if lines[index] == " " and "-->" in lines[index - 1]}
    for is_blank, group in itertools.groupby(
        range(len(lines)), lambda index: not lines[index].strip() and index not in padding
    ):
        block = list(group)
        timings = [index for index in block if _LIKE_A_TIMING.match(lines[index])]
        if is_blank or (not timings and _WEBVTT_BLOCK.match(lines[block[0]])):
            continue
        if not timings or (timings[0] > block[0] + 1 and not _WEBVTT_BLOCK.match(lines[block[0]])):
            raise InputError(
                f"{name}, line {block[0] + 1}: this belongs to no cue. A cue has a timing such as "
                "00:00:01,000 --> 00:00:03,000 on its first or second line, and no blank line within it."
            )
        # Where the blank line between two cues is missing, the second starts at its number or its timing.
        ends = [index - lines[index - 1].strip().isdecimal() for index in timings[1:]] + [block[-1] + 1]
        for index, end in zip(timings, ends, strict=True):
            if not (timing := re.match(TIMING, lines[index])):
                raise InputError(f"{name}, line {index + 1}: {lines[index][:40]!r} is not a valid timing.")
            start = index + 2 if index + 1 in padding else index + 1
            cues.append(Cue(_seconds(timing[1]), _seconds(timing[2]), slice(start, end)))
    return cues


def _seconds(time: str) -> float:
    parts = reversed(time.replace(",", ".").split(":"))
    return sum(float(part) * 60**power for power, part in enumerate(parts))


# Reading a corpus.


def pair_cues(source: Path, target: Path, encoding: str | None) -> Iterator[Pair]:
    """Pair the cues of two files in order, provided that each is on screen together with its partner."""
    sides = [_cues_and_texts(path, encoding) for path in (source, target)]
    advice = "Subtitles are paired cue by cue, so align them first."
    if len(sides[0]) != len(sides[1]):
        raise InputError(f"{source} has {len(sides[0])} cues and {target} has {len(sides[1])}. {advice}")
    for (ours, source_text), (theirs, target_text) in zip(*sides, strict=True):
        shared_seconds = min(ours.end, theirs.end) - max(ours.start, theirs.start)
        if 2 * shared_seconds < min(ours.end - ours.start, theirs.end - theirs.start):
            raise InputError(
                f"The cues at {source}, line {ours.text.start} and at {target}, line {theirs.text.start} "
                f"are shown at different times. {advice}"
            )
        yield source_text, target_text


def _cues_and_texts(path: Path, encoding: str | None) -> list[tuple[Cue, str]]:
    lines = list(read_lines(path, encoding))
    cues = find_cues(lines, path)
    texts = [" ".join(re.sub(STYLING, "", line).strip() for line in lines[cue.text]) for cue in cues]
    is_webvtt = bool(lines) and lines[0].startswith("WEBVTT")
    return list(zip(cues, map(html.unescape, texts) if is_webvtt else texts, strict=True))


# Rewriting a document.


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
