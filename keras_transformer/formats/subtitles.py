"""SRT and WebVTT subtitles, as a corpus and as a document."""

import html
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from keras_transformer.errors import InputError
from keras_transformer.formats.passages import (
    Code,
    Job,
    NestedTooDeeply,
    Node,
    Piece,
    Span,
    flatten,
    joined,
    nest,
    spelled,
    split_margins,
    tag_code,
)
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


# Rewriting a document: each cue is split into speeches, and those of one sentence are translated together.


_STYLES = rf"(?:{STYLING})*+"
_NOTE = "[♩♪♫♬]"
# A dash, `>>`, or a name in capitals. It stays as it is.
_SPEAKER = r"[-‐–—][ \t]*+(?![\d-])|(?:>>|&gt;&gt;)[ \t]*|[A-ZÀ-Þ][A-ZÀ-Þ\d .'#-]{1,30}:(?![\d/])[ \t]*"
_OPENING = re.compile(rf"({_STYLES})((?:{_SPEAKER}|{_NOTE}[ \t]*|#[ \t]+)*+)")
_CLOSING = re.compile(rf"(?<![ \t♩♪♫♬#])((?:[ \t]*+{_NOTE}|[ \t]++#)++[ \t]*+)(?={_STYLES}\Z)")
_SONG = re.compile(rf"{_NOTE}|^#[ \t]|[ \t]#$", re.MULTILINE)
_SOUND = re.compile(r"\[[^\[\]]*\]|\([^()]*\)")
_NAME = re.compile(r"(?:[^\W\d_a-z][\w.'-]*+ ?){1,3}: ")
_SENTENCE_END = re.compile(r"""[.!?…。！？؟।\])–—-]["'”’»«“」』]*\Z""")
_ELLIPSES = ("...", "…")
_PUNCTUATION = tuple(",;:.!?、，。")
_REOPENED_STYLE = re.compile(r"</([ibu])>\n<\1>")  # Many editors style each line by itself.
_WORD = re.compile(rf"(?:{STYLING}|[^ \n])+")
# A word with the spaces after it. In Chinese and Japanese, a character with the punctuation after it.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_UNIT = re.compile(rf"[{_UNSPACED}][、。，！？」』]*+\s*+|[^\s{_UNSPACED}]++\s*+|\s++")
# SRT has no escapes, so what would be styling or a timing is written with characters that look like it.
_LOOK_ALIKES = str.maketrans("<>{}", "‹›()")

# A sentence does not run on over a longer pause, or over more cues.
MAX_PAUSE_SECONDS = 2.0
MAX_CUES_PER_SENTENCE = 6


class _Speech(NamedTuple):
    """What one speaker says in one cue, or one line of a song."""

    cue: Cue
    lines: slice  # Of the file.
    is_song: bool
    before: list[Piece]  # Styling around all the words, a speaker's name, and notes.
    words: list[Node]
    after: list[Piece]

    @property
    def text(self) -> str:
        return "".join(piece for piece in flatten(self.words) if isinstance(piece, str))


def rewrite(text: str, job: Job) -> str:
    lines = text.split("\n")
    is_webvtt = text.startswith("WEBVTT")
    speeches = [
        speech for cue in find_cues(lines, job.name) for speech in _speeches(cue, lines, is_webvtt, job)
    ]
    result: list[str] = []
    position = 0
    for sentence in _sentences(speeches, job):
        words = joined([piece for speech in sentence for piece in [" ", *flatten(speech.words)]][1:])
        translation = job.translate(words, sentence[0].lines.start + 1, is_wrapped=True)
        if translation is None or translation == words:
            continue
        shares = _divide(translation, [len(speech.text) + 1 for speech in sentence])
        for speech, share in zip(sentence, shares, strict=True):
            pieces = joined([*speech.before, *share, *speech.after])
            written = spelled(
                _escape(piece, is_webvtt) if isinstance(piece, str) else piece for piece in pieces
            )
            result += [*lines[position : speech.lines.start], _wrap(written, len(lines[speech.lines]))]
            position = speech.lines.stop
    return "\n".join(result + lines[position:])


def _speeches(cue: Cue, lines: list[str], is_webvtt: bool, job: Job) -> Iterator[_Speech]:
    numbers = range(cue.text.start, cue.text.stop)
    is_song = bool(_SONG.search(_unstyled("\n".join(lines[cue.text]))))
    starts = [n for n in numbers if n == numbers[0] or is_song or _starts_speech(lines[n], lines[n - 1])]
    for start, stop in itertools.pairwise([*starts, cue.text.stop]):
        text = _REOPENED_STYLE.sub("\n", "\n".join(lines[start:stop]))
        try:
            yield _Speech(cue, slice(start, stop), is_song, *_peel(nest(_pieces(text, is_webvtt))))
        except NestedTooDeeply as error:
            raise job.refusal(start + 1, error) from None


def _starts_speech(line: str, previous: str) -> bool:
    """Whether a line has a new speaker or a sound such as `[door slams]`, or follows such a sound."""
    text, previous = _unstyled(line).strip(), _unstyled(previous).strip()
    return bool(
        re.search("<v[ .]", line)
        or re.match(_SPEAKER, text)
        or (_NAME.match(text) and _SENTENCE_END.search(previous))
        or any(map(_SOUND.fullmatch, (text, previous)))
    )


def _pieces(text: str, is_webvtt: bool) -> Iterator[Piece]:
    """The pieces of a speech, in which the signs that open and close it are marks."""
    styles, sign, text = _OPENING.split(text, maxsplit=1)[1:]
    for index, part in enumerate([styles, sign, *_CLOSING.split(text, maxsplit=1)]):
        if index % 2:
            yield Code(part, "mark") if part else ""
            continue
        for number, each in enumerate(re.split(f"({STYLING})", part)):
            yield tag_code(each) if number % 2 else html.unescape(each) if is_webvtt else each


def _peel(nodes: list[Node]) -> tuple[list[Piece], list[Node], list[Piece]]:
    """Take off the marks at both ends of a speech, and the spans that hold all of it."""
    before, words, after = split_margins(nodes)
    if len(words) == 1 and isinstance(span := words[0], Span):
        inner_before, words, inner_after = _peel(span.children)
        before, after = [*before, span.start, *inner_before], [*inner_after, span.end, *after]
    return flatten(before), words, flatten(after)


def _sentences(speeches: list[_Speech], job: Job) -> list[list[_Speech]]:
    """Group the speeches that are translated as one text. An ellipsis that links two stays in its place."""
    sentences: list[list[_Speech]] = []
    for speech in speeches:
        sentence = sentences[-1] if sentences else []
        if 0 < len(sentence) < MAX_CUES_PER_SENTENCE and _runs_on(sentence[-1], speech, job):
            sentence[-1:] = _with_ellipses_outside(sentence[-1], speech)
        else:
            sentences.append([speech])
    return sentences


def _runs_on(first: _Speech, second: _Speech, job: Job) -> bool:
    """Whether the sentence at the end of one cue goes on at the start of the next."""
    if second.cue.start <= first.cue.start or second.cue.start - first.cue.end > MAX_PAUSE_SECONDS:
        return False
    if not _can_be_joined(first, job) or not _can_be_joined(second, job):
        return False
    if _unstyled(spelled(second.before)).strip() or _voices(second) not in ([], _voices(first)):
        return False
    end, start = first.text, second.text
    if end.endswith(_ELLIPSES):
        return start.startswith(_ELLIPSES) or start[0].islower()
    if _SENTENCE_END.search(end) or _SOUND.match(start) or _NAME.match(start):
        return False
    # A capital may start a name or a sentence. It is taken for a name if the subtitles have punctuation.
    is_unfinished = end.endswith(",") or end.isupper() or end.split()[-1].islower()
    return not start[0].isupper() or (
        is_unfinished and (start[-1] == "," or bool(_SENTENCE_END.search(start)))
    )


def _can_be_joined(speech: _Speech, job: Job) -> bool:
    """A time or half a span within the words belongs to this cue, and so does a match in the memory."""
    pieces = flatten(speech.words)
    has_marks = any(isinstance(piece, Code) and piece.role == "mark" for piece in pieces)
    has_marks = has_marks or any(isinstance(node, Code) for node in speech.words)
    has_letters = any(map(str.isalpha, speech.text))
    return has_letters and not (speech.is_song or has_marks or job.memory.suggestion(spelled(pieces)))


def _voices(speech: _Speech) -> list[str]:
    return re.findall(r"<v[ .][^<>]*>", spelled(speech.before))


def _with_ellipses_outside(first: _Speech, second: _Speech) -> tuple[_Speech, _Speech]:
    end, start = first.words[-1], second.words[0]
    if isinstance(end, str) and end.endswith(_ELLIPSES):
        text = end.rstrip(".… ")
        first = first._replace(words=[*first.words[:-1], text], after=[end[len(text) :], *first.after])
    if isinstance(start, str) and start.startswith(_ELLIPSES):
        text = start.lstrip(".… ")
        second = second._replace(
            before=[*second.before, start.removesuffix(text)], words=[text, *second.words[1:]]
        )
    return first, second


def _divide(translation: list[Piece], lengths: list[int]) -> list[list[Piece]]:
    """Divide a translation among its cues by their sources' lengths, and at punctuation if some is near."""
    words = _split_words(translation)
    # If there are fewer words than cues, the last stays on the screen.
    words += words[-1:] * (len(lengths) - len(words))
    texts = [_unstyled(spelled(word)) for word in words]
    ends = list(itertools.accumulate(map(len, texts)))
    bonus = ends[-1] / len(lengths) / 4  # How many characters a cut may move to reach punctuation.
    cuts = [0]
    for index, length in enumerate(itertools.accumulate(lengths[:-1]), start=1):
        aim = ends[-1] * length / sum(lengths)
        costs = {
            cut: abs(ends[cut - 1] - aim) - bonus * texts[cut - 1].rstrip().endswith(_PUNCTUATION)
            for cut in range(cuts[-1] + 1, len(words) - len(lengths) + index + 1)
        }
        cuts.append(min(costs, key=costs.__getitem__))
    shares = [joined(itertools.chain(*words[start:end])) for start, end in itertools.pairwise([*cuts, None])]
    for share in shares:
        if isinstance(share[-1], str):
            share[-1] = share[-1].rstrip()
    return shares


def _split_words(pieces: list[Piece]) -> list[list[Piece]]:
    """The parts between which a cue may end. Punctuation stays with its word, and no span is cut."""
    words: list[list[Piece]] = [[]]
    depth, has_letters, is_border = 0, False, False
    for piece in pieces:
        for unit in _UNIT.findall(piece) if isinstance(piece, str) else [piece]:
            is_word = isinstance(unit, str) and any(map(str.isalnum, unit))
            is_start = isinstance(unit, Code) and unit.role == "start"
            if depth == 0 and has_letters and is_border and (is_word or is_start):
                words.append([])
                has_letters = False
            words[-1].append(unit)
            has_letters = has_letters or is_word
            if isinstance(unit, Code):
                depth += is_start - (unit.role == "end")
            else:
                is_border = unit[-1].isspace() or bool(re.match(f"[{_UNSPACED}]", unit))
    return words


def _unstyled(text: str) -> str:
    return re.sub(STYLING, "", text)


def _escape(text: str, is_webvtt: bool) -> str:
    text = html.escape(text, quote=False) if is_webvtt else text
    return re.sub(f"{STYLING}|-->", lambda match: match[0].translate(_LOOK_ALIKES), text)


def _wrap(text: str, line_count: int) -> str:
    """Break text into lines of about equal length. Each word goes to the line in which its middle falls."""
    words = _WORD.findall(text)
    widths = [len(_unstyled(word)) + 1 for word in words]
    total = sum(widths)
    lines: list[list[str]] = [[] for _ in range(line_count)]
    for word, width, end in zip(words, widths, itertools.accumulate(widths), strict=True):
        lines[int((end - width / 2) / total * line_count)].append(word)
    return "\n".join(filter(str.strip, map(" ".join, lines)))
