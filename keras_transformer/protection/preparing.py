"""Before the search: splitting texts into sentences, and marking the words that must come back."""

import html.entities
from typing import NamedTuple

import tensorflow as tf
import tensorflow_text

from keras_transformer.options.search import TextOptions
from keras_transformer.protection.glossary import Glossary
from keras_transformer.protection.icu import branch_numbers, in_whole_sentences
from keras_transformer.protection.spans import COUNT, take_out_spans
from keras_transformer.protection.words import (
    DASH,
    GUARDED,
    NUMBER,
    SPELT_MINUS,
    TWELVE_HOUR_TIME,
    Lexicon,
    WordKind,
    Words,
    in_ordinary_case,
    is_in_capitals,
    is_in_title_case,
    on_24_hour_clock,
    split_words,
    take_menu_keys,
    with_first_capitals,
    without_invisibles,
)
from keras_transformer.text import markers
from keras_transformer.text.markers import (
    AMPERSAND,
    ANY_SPAN,
    BLOCK,
    CLOSE,
    CUT,
    LABEL,
    MARK,
    MARKERS,
    OPEN,
    PREFIX_END,
    WRAP,
    any_equal,
    any_in,
    contains,
    fill,
    following,
    indices_of,
    join,
    look_up,
    matches,
    previous,
    rewrite,
    select,
    split,
    spread,
    sum_before,
    without_markers,
)
from keras_transformer.text.sentences import (
    GERMAN_MONTHS,
    INVISIBLE,
    LINE_BREAKS,
    cut_sentences,
    take_language_tags,
)

MAX_SPANS = 64  # A sentence is divided after this many, which bounds the work of placing them.
# What needs protection although it has only the letters, signs and small numbers of ordinary prose.
LOOKS_ORDINARY = r"\d (?i:[ap]m)\b|::|\B-[A-Za-z]|^\p{Ll}.*[.!?]|[.!?] \p{Ll}"

_BLANK = rf"[\pZ\p{{Cc}}{INVISIBLE}]"
_BULLET = r"[-–—*+·•‣⁃◦▪▫■□●○►▸→>]|#{1,6}|>+|\[[ xX]\]"
_NUMBERING = r"\(?(?:\d{1,3}|[A-Za-z]|[ivx]{2,4})\)|(?:\d{1,3}\.)+(?:\d{1,3}\.\d{1,3})?|[a-h]\.|[ivx]{2,4}\."
_LIST_MARKER = rf"(?:(?:{_BULLET}|{_NUMBERING})(?:{CLOSE}*{_BLANK}|{MARK})|[•‣◦▪])"
# A tag that touches the first or the last word stays in the sentence, because that word may move.
_LEAD = rf"^(?:{OPEN}*(?:{_BLANK}|{_LIST_MARKER}|[{BLOCK}{MARK}{CLOSE}]))*"
_LEAD_BEFORE_DATE = rf"^({_BLANK}*)(\d\d?\.){CUT}?( +){CUT}({GERMAN_MONTHS})\b"
_TRAIL = rf"(?:(?:{_BLANK}|[{BLOCK}{MARK}{OPEN}]){CLOSE}*)+$"

_LINE_FEED = r"\p{Zs}*\r?\n[\p{Zs}\t]*"
_RULED = r"\||===|---"  # Of a table, or under a heading.
# Every line feed is first taken for a `WRAP`, and then those that end a paragraph or an item are taken back.
_JOIN_LINES = (
    (f"(?:{_LINE_FEED})+", rf"{WRAP}\0"),
    (f"{WRAP}({_LINE_FEED}(?:{_LINE_FEED}|{_LIST_MARKER}|{_RULED}|{BLOCK}|$))", r"\1"),
    (f"(^|{BLOCK}|{_RULED}|(?m:^)#+ .*){WRAP}", r"\1"),
    (rf"([\p{{Han}}\p{{Hiragana}}\p{{Katakana}}、，。]|\pL-){WRAP}{_LINE_FEED}", r"\1"),
    (WRAP + _LINE_FEED, " "),
)
_LINES = (
    (f"[{LINE_BREAKS}{BLOCK}]+", rf"{CUT}\0{CUT}"),
    (f"(?:[^{MARKERS}]*{ANY_SPAN}){{{MAX_SPANS}}}", rf"\0{CUT}"),
)

_KINDS = {markers.SPAN: WordKind.SPAN, markers.OPEN: WordKind.OPEN, markers.CLOSE: WordKind.CLOSE}
_NAMED = html.entities.name2codepoint | {"apos": ord("'")}
_REFERENCES = {f"&{name};": chr(code) for name, code in _NAMED.items()} | {
    reference: chr(code)
    for code in (*range(32, 127), *_NAMED.values())
    for reference in (f"&#{code};", f"&#x{code:x};", f"&#x{code:X};")
}
_RANGE_OF_HOURS = r"(?:1[0-2]|[1-9])(?:[:.]\d\d)? (?:[-–]|to|and|or|until|till) [\d:.]+ ?[pP].*"
# In a prefix, a sign whose number is spelt out or still to come: "minus five", "-Five", "minus" or "-$".
_SIGN_OF_ANY_NUMBER = rf"{SPELT_MINUS}(?:\D\D|\D?$)|^{DASH}\pL|{DASH}(?:\p{{Sc}}[\d.,]*)?$"
_MAX_DIGITS = 20  # Of a number that a prefix has begun. Each word gets a copy of them.
_LEADING_ZEROS = (("^&#0+", "&#"), ("^&#[xX]0*", "&#x"))
# The digits of stand-ins. They are no hour, no day of a month and no round number, which a model might
# rewrite or spell out.
_NUMBERS = [str(number) for number in sorted(range(32, 100), key=lambda n: n * 29 % 67) if number % 5]


class SplitRules(NamedTuple):
    """The options that decide how a text is taken apart."""

    protected_patterns: tuple[str, ...]
    join_lines: bool
    split_sentences: bool

    @classmethod
    def of(cls, options: TextOptions) -> "SplitRules":
        return cls(options.protected_patterns, options.join_lines, options.split_sentences)


class Sentences(NamedTuple):
    """Leads, bodies and trails make up the texts, which are the rows of a request and then its prefixes."""

    rows: tf.Tensor  # The text to which the sentence belongs.
    request_rows: tf.Tensor  # The same, but for a sentence of a prefix, the row that has that prefix.
    leads: tf.Tensor  # What comes before it: spaces, a list marker, block tags.
    bodies: tf.Tensor
    trails: tf.Tensor
    skeletons: tf.Tensor  # The body with a marker in place of each span.
    language_tags: tf.Tensor  # The `>>de<<` with which its row begins.
    is_plain: tf.Tensor  # The body is a whole text, which goes to the model as it is.
    follows_closely: tf.Tensor  # At most a space parts it from the sentence before.
    escapes: tf.Tensor  # (sentences, 3): whether its translation must escape each of `&`, `<` and `>`.
    # The fields above have an entry for each sentence, and these do not.
    spans: tf.Tensor  # Those of all the texts, in order.
    # For each span: 3 times its sentence, plus 0 in the lead, 1 in the body or 2 after it.
    span_parts: tf.Tensor
    prefixes: tf.Tensor  # For each row of the request. A plain one has none here, since the search obeys it.


class Protected(NamedTuple):
    """Sentences with their words."""

    sentences: Sentences
    words: Words
    digits: tf.Tensor  # For each word: the two digits of its stand-in, or "" if there were none left.
    has_letters: tf.Tensor  # For each sentence. One without any is copied.
    is_skipped: tf.Tensor  # For each sentence: it is copied although it has letters, since its row is full.
    in_capitals: tf.Tensor  # For each sentence.
    menu_keys: tf.Tensor  # For each sentence: the "&v" of "Sa&ve", or "".
    # The indices of the words that are looked after, and where those of each sentence start among them.
    watched: tf.Tensor
    watched_starts: tf.Tensor

    def is_translated(self) -> tf.Tensor:
        return self.has_letters | self.sentences.is_plain

    def any_word(self, flags: tf.Tensor) -> tf.Tensor:
        """For each sentence, whether one of its words has the flag."""
        return any_in(flags, self.words.sentences, tf.size(self.has_letters))

    def only(self, sentences: tf.Tensor, words: tf.Tensor) -> "Protected":
        """The first few sentences, given their indices and those of their words."""
        columns = [tf.gather(column, sentences) for column in self.sentences[:-3]]
        return self._replace(
            sentences=Sentences._make([*columns, *self.sentences[-3:]]),
            words=self.words.at(words),
            digits=tf.gather(self.digits, words),
            has_letters=tf.gather(self.has_letters, sentences),
            is_skipped=tf.gather(self.is_skipped, sentences),
            in_capitals=tf.gather(self.in_capitals, sentences),
            menu_keys=tf.gather(self.menu_keys, sentences),
        )

    def words_of(self, sentence: tf.Tensor) -> tf.Tensor:
        """The indices of a sentence's words, without the plain ones that come after `MAX_WORDS`."""
        return self.watched[self.watched_starts[sentence] : self.watched_starts[sentence + 1]]


def split_texts(
    texts: tf.Tensor, prefixes: tf.Tensor, is_plain: tf.Tensor, *, rules: SplitRules
) -> Sentences:
    """Take texts apart into sentences and the layout around them. A plain text stays in one piece.

    "- Hi, %s. <b>Run</b>! " -> leads     "- "                  " "
                                bodies    "Hi, %s."             "<b>Run</b>!"
                                trails    ""                    " "
                                skeletons "Hi, " + SPAN + "."   OPEN + "Run" + CLOSE + "!"
    """
    prefixes = tf.where(is_plain, "", prefixes)
    language_tags, rests = take_language_tags(without_markers(tf.where(is_plain, "", texts)))
    # A prefix that begins with words asks for a message that does too.
    rests = in_whole_sentences(rests, may_move=matches(prefixes, r"\s*(?:\{.*)?"))
    prefixed = indices_of(prefixes != "")
    rests = tf.concat([rests, without_markers(tf.gather(prefixes, prefixed)) + PREFIX_END], 0)
    skeletons = take_out_spans(rests, rules.protected_patterns)
    parts, rows, continues_line = _take_apart(skeletons.texts, rules)
    request_rows = tf.gather(tf.concat([tf.range(tf.size(texts)), prefixed], 0), rows)
    filled, span_parts = fill(tf.reshape(parts, (-1,)), skeletons.spans)
    leads, bodies, trails = tf.unstack(tf.reshape(filled, (-1, 3)), axis=1)
    is_close = (leads == " ") | ((leads == "") & ~contains(parts[:, 1], f"^{OPEN}"))
    # Markup whose author left `&` or `>` bare is not read strictly, so the translation leaves them bare too.
    is_bare = [
        contains(skeletons.texts, "&"),
        tf.zeros_like(skeletons.is_markup),
        contains(skeletons.texts, ">"),
    ]
    return Sentences(
        rows=rows,
        request_rows=request_rows,
        leads=leads,
        bodies=bodies + tf.gather(tf.where(is_plain, texts, ""), request_rows),
        trails=trails,
        skeletons=parts[:, 1],
        language_tags=tf.gather(language_tags, request_rows),
        is_plain=tf.gather(is_plain, request_rows),
        follows_closely=continues_line & is_close,
        escapes=tf.gather(skeletons.is_markup[:, None] & ~tf.stack(is_bare, 1), rows),
        spans=skeletons.spans,
        span_parts=span_parts,
        prefixes=prefixes,
    )


def protect(sentences: Sentences, glossary: Glossary, *, lexicon: Lexicon) -> Protected:
    """Read the words of each sentence, and give each its kind. With the glossary {"dog": "Hund"}:

    "<b>%s</b> saw 1,250 dog" -> texts "<b>" "%s" "</b>" "saw" "1,250" "Hund"
                                 kinds OPEN  SPAN CLOSE  PLAIN NUMBER  TERM
    """
    skeletons, menu_keys = take_menu_keys(sentences.skeletons)
    # The marker of `&amp;` says all about it, and may have gone with a menu key.
    spans = select(sentences.spans, (sentences.span_parts % 3 == 1) & (sentences.spans != "&amp;"))
    words, count = _read_words(skeletons, spans), tf.size(sentences.rows)
    prose = join(words.gaps + tf.where(words.are(WordKind.PLAIN), words.readings, ""), words.sentences, count)
    in_capitals, in_title_case = is_in_capitals(prose), is_in_title_case(tf.strings.strip(prose))
    words = _guard(words, sentences, lexicon, glossary, in_capitals, in_title_case)

    is_plain = words.are(WordKind.PLAIN)
    has_letters = any_in(
        words.are(WordKind.TERM) | (is_plain & contains(words.readings, r"\pL")), words.sentences, count
    )
    is_watched = words.is_early() | ~is_plain
    watched_counts = tf.math.unsorted_segment_sum(tf.cast(is_watched, tf.int32), words.sentences, count)
    watched = indices_of(is_watched), tf.pad(tf.cumsum(watched_counts), [(1, 0)])
    digits = branch_numbers(words.texts, others=_free_numbers(words, count))
    return Protected(
        sentences, words, digits, has_letters, tf.zeros_like(has_letters), in_capitals, menu_keys, *watched
    )


def _take_apart(skeletons: tf.Tensor, rules: SplitRules) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Each sentence's lead, body and trail, `(sentences, 3)`; its row; and whether it continues a line."""
    lines, rows = split(rewrite(skeletons, (*(_JOIN_LINES if rules.join_lines else ()), *_LINES)))
    sentences, line_of = cut_sentences(lines) if rules.split_sentences else (lines, tf.range(tf.size(lines)))
    marked = tf.strings.regex_replace(sentences, _LEAD, rf"\0{CUT}", replace_global=False)
    marked = tf.strings.regex_replace(marked, _LEAD_BEFORE_DATE, rf"\1{CUT}\2\3\4")
    leads, rests = tf.unstack(tf.reshape(split(marked)[0], (-1, 2)), axis=1)
    marked = tf.where(
        contains(rests, _TRAIL), tf.strings.regex_replace(rests, _TRAIL, rf"{CUT}\0"), rests + CUT
    )
    parts = tf.concat([leads[:, None], tf.reshape(split(marked)[0], (-1, 2))], 1)
    return parts, tf.gather(rows, line_of), tf.equal(line_of, previous(line_of, -1))


def _read_words(skeletons: tf.Tensor, spans: tf.Tensor) -> Words:
    """The words of sentences, with the spans in the places of their markers."""
    words = split_words(without_invisibles(skeletons))
    is_span = matches(words.texts, f"[{markers.SPAN}-{markers.EMPTY}]")
    others = tf.strings.regex_replace(words.texts, AMPERSAND, "&amp;")
    texts = tf.where(is_span, spread(spans, is_span, ""), others)
    characters = tf.gather(
        without_invisibles([*_REFERENCES.values(), markers.MARK]),
        look_up(list(_REFERENCES), rewrite(texts, _LEADING_ZEROS)),
    )
    readings = tf.where(matches(words.texts, f"[{AMPERSAND}{markers.ENTITY}]"), characters, words.texts)
    words = words._replace(texts=texts, readings=tensorflow_text.normalize_utf8(readings, "NFC"))
    words = words.turned_into(WordKind.MARK, matches(readings, markers.ANY_SPAN))
    for marker, kind in _KINDS.items():
        words = words.turned_into(kind, readings == marker)
    return words


def _guard(
    words: Words,
    sentences: Sentences,
    lexicon: Lexicon,
    glossary: Glossary,
    in_capitals: tf.Tensor,
    in_title_case: tf.Tensor,
) -> Words:
    """Find the numbers, the times, the terms and the words that the vocabulary cannot spell."""
    written = words.readings
    words = in_ordinary_case(words, in_capitals, in_title_case, lexicon)
    # Without an end or a sentence before it, lower case is as likely to be a label or a fragment.
    is_sentence = sentences.follows_closely | contains(sentences.skeletons, "[.!?]$")
    words = with_first_capitals(
        words, is_sentence & contains(sentences.skeletons, r"^\p{Ll}+[ ,'’]"), lexicon
    )
    is_early = words.are(WordKind.PLAIN) & words.is_early()
    is_number = matches(written, rf"X?(?:{NUMBER})|\d[\d:]+") & contains(written, r"\d.*\d.*\d|\d[.,]\d")
    is_unknown = lexicon.lacks(tf.where(is_early, words.readings, ""))
    words = words.turned_into(WordKind.NUMBER, is_early & is_number).turned_into(WordKind.MARK, is_unknown)
    words = words.turned_into(WordKind.SPAN, is_unknown & contains(written, r"[\pL\pN\p{Sc}]"))
    is_time = is_early & matches(written, TWELVE_HOUR_TIME)
    # In "9 to 11 pm" the "pm" holds for both hours, so it must stay as it is.
    ends_range = matches(previous(previous(written, "") + " " + written, "") + " " + written, _RANGE_OF_HOURS)
    ends_range &= is_time & ~words.is_first()
    words = words._replace(texts=tf.where(is_time & ~ends_range, on_24_hour_clock(written), words.texts))
    words = words.turned_into(WordKind.TIME, is_time)
    # An amount stays with a currency sign that the model cannot see, or the model would invent one.
    is_amount = previous(is_unknown, False) & words.touches(r"\p{Sc}") & matches(written, NUMBER)
    words = words.turned_into(WordKind.SPAN, is_amount | ends_range)
    words, is_negative = _with_signs(words, is_early & ~_are_typed(words, sentences))

    as_written = words._replace(readings=tf.where(is_early, written, markers.MARK))
    marked, is_in_term = glossary.mark_terms(as_written, tf.gather(sentences.rows, words.sentences))
    words = marked._replace(readings=words.readings)
    # Neighbouring spans need only one stand-in, unless one is a count or a prefix may hold just one of them.
    has_prefix = tf.gather(sentences.prefixes != "", tf.gather(sentences.request_rows, words.sentences))
    is_single = contains(words.texts, LABEL) | (has_prefix & (written == markers.SPAN))
    stays_apart = (is_single | previous(is_single, False)) & (words.gaps != "")
    is_span = words.are(WordKind.SPAN) & ~is_in_term
    continues_span = is_span & previous(is_span, False) & ~words.is_first() & ~stays_apart
    follows_sign = is_negative & previous(words.are(WordKind.NUMBER), False)
    words = words.merged(is_in_term | continues_span | follows_sign)
    is_term = words.are(WordKind.TERM)
    texts = tf.where(is_term, lexicon.as_written(tf.strings.strip(words.texts)), words.texts)
    return words._replace(texts=texts).turned_into(
        WordKind.COUNT, words.are(WordKind.SPAN) & matches(texts, COUNT)
    )


def _are_typed(words: Words, sentences: Sentences) -> tf.Tensor:
    """Which numbers a prefix has or may have begun. It may give their signs in its own way, as "minus 5"."""
    rows = tf.gather(sentences.request_rows, words.sentences)
    is_in_prefix = tf.not_equal(tf.gather(sentences.rows, words.sentences), rows)
    digits = tf.strings.regex_replace(words.readings, r"\D|0+$", "")  # "2.50" may have become "2,5".
    last_digits = tf.strings.regex_replace(sentences.prefixes, r"(?s)^.*[^\d.,]|\D", "")
    begun = tf.gather(tf.strings.substr(last_digits, 0, _MAX_DIGITS), rows)
    starts = tf.strings.substr(digits, tf.zeros_like(rows), tf.strings.length(begun))
    has_open_sign = tf.gather(contains(sentences.prefixes, _SIGN_OF_ANY_NUMBER), rows)
    return any_equal(is_in_prefix, digits, rows) | ((begun != "") & (starts == begun)) | has_open_sign


def _with_signs(words: Words, is_watched: tf.Tensor) -> tuple[Words, tf.Tensor]:
    """Guard each minus sign with its number, however short. Also gives the numbers that join their signs.

    "-5" is a number. "-$5" is a span, since the model may move the currency sign from between the two.
    """
    is_number, follows_minus = is_watched & matches(words.readings, NUMBER), words.follow_minus()
    is_negative = follows_minus & is_number
    is_sign = following(is_negative, False)
    is_currency = following(is_number & words.follow_with_currency(follows_minus), False)
    is_debt = following(is_currency, False) | is_currency | previous(is_currency, False)
    words = words._replace(readings=tf.where(is_sign, "-", words.readings))
    return words.turned_into(WordKind.NUMBER, is_sign).turned_into(WordKind.SPAN, is_debt), is_negative


def _free_numbers(words: Words, count: tf.Tensor) -> tf.Tensor:
    """For each guarded word, two digits that nothing else in its sentence has, or "" if none are left."""
    size = len(_NUMBERS)
    used = look_up(_NUMBERS, tf.strings.regex_replace(words.readings, "^[X-]", ""))
    uses = tf.math.unsorted_segment_sum(
        tf.ones_like(used), words.sentences * (size + 1) + used, count * (size + 1)
    )
    is_free, order = tf.math.top_k(tf.cast(tf.reshape(uses, (-1, size + 1))[:, :size] == 0, tf.int32), size)
    choices = tf.pad(tf.where(is_free > 0, order, size), [(0, 0), (0, 1)], constant_values=size)
    ranks = tf.minimum(sum_before(tf.cast(words.are(*GUARDED), tf.int32), words.sentences), size)
    return tf.gather([*_NUMBERS, ""], tf.gather_nd(choices, tf.stack([words.sentences, ranks], 1)))
