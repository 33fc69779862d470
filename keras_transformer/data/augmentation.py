"""Random changes to the text and the tokens of pairs, which training makes anew in each epoch."""

import random
import re
import string
from collections.abc import Callable

import numpy as np

from keras_transformer.data.tokens import SIDES, Tokens, encode_pairs, groups_and_places, leading_ids
from keras_transformer.formats.reading import Pair
from keras_transformer.options.corpora import LANGUAGE_TAG
from keras_transformer.options.training import AugmentationOptions
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.text.vocabulary import split_tag, with_tag

_NOT_SPELT = re.compile(f"<0x[0-9A-F]{{2}}>|.?{LANGUAGE_TAG}")  # A byte or a tag is more than its name.


class Augmenter:
    """It works on the cached ids, and tokenises again only the pairs whose text it changes."""

    def __init__(self, options: AugmentationOptions, tokenizer: Tokenizer) -> None:
        self._options, self._tokenizer = options, tokenizer
        if options.subword_dropout:
            self._halves, self._half_counts = _halves_of_pieces(tokenizer)
            self._first_halves = np.cumsum(self._half_counts) - self._half_counts

    def augment(self, tokens: Tokens, limits: np.ndarray, generator: np.random.Generator) -> Tokens:
        """A pair stays as it is if it would have more ids than `limits` allows its source or its target."""
        changed = self._rewrite(tokens, generator)
        if self._options.subword_dropout:
            sides = [self._drop_merges(changed, side, generator) for side in SIDES]
            changed = Tokens([ids for ids, _ in sides], np.stack([lengths for _, lengths in sides], axis=1))
        too_long = np.flatnonzero((changed.lengths > limits).any(axis=1))
        return changed.replace(too_long, tokens.select(too_long))

    def _rewrite(self, tokens: Tokens, generator: np.random.Generator) -> Tokens:
        options, unknown = self._options, self._tokenizer.unknown_id
        case_draws, copy_draws = generator.random((2, len(tokens.lengths)))
        gets_capitals = case_draws < options.upper_case
        gets_title_case = ~gets_capitals & (case_draws < options.upper_case + options.title_case)
        gets_string = copy_draws < options.copy_strings
        chosen = np.flatnonzero((gets_capitals | gets_title_case | gets_string) & ~tokens.holds(unknown))
        if not len(chosen):
            return tokens
        string_generator = random.Random(int(generator.integers(2**63)))

        def rewrite(index: int, tagged: Pair) -> Pair:
            tag, source = split_tag(tagged[0])
            pair = source, tagged[1]
            if gets_capitals[index] or gets_title_case[index]:
                change = in_capitals if gets_capitals[index] else in_title_case
                pair = change(pair[0]), change(pair[1])
            if gets_string[index]:
                pair = with_copied_string(pair, string_generator)
            return with_tag(tag, pair[0]), pair[1]

        pairs = list(map(rewrite, chosen.tolist(), tokens.select(chosen).decode(self._tokenizer)))
        rewritten = encode_pairs(pairs, self._tokenizer)
        # An imported vocabulary may lack a capital or a brace.
        is_spelt = ~rewritten.holds(unknown) & rewritten.lengths.all(axis=1)
        return tokens.replace(chosen[is_spelt], rewritten.select(np.flatnonzero(is_spelt)))

    def _drop_merges(
        self, tokens: Tokens, side: int, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """One side's ids and lengths, after each token, and then each half, has had a chance to split."""
        ids = tokens.flat_ids[side].astype(np.int32)
        pairs, positions = groups_and_places(tokens.lengths[:, side])
        may_split = positions >= len(leading_ids(self._tokenizer)[side])
        while may_split.any():
            splits = may_split & (self._half_counts[ids] > 0)
            splits[splits] = generator.random(splits.sum()) < self._options.subword_dropout
            choices = self._first_halves[ids[splits]] + generator.integers(self._half_counts[ids[splits]])
            ids, pairs, may_split = (np.repeat(values, 1 + splits) for values in (ids, pairs, splits))
            ids[may_split] = self._halves[choices].ravel()
        return ids, np.bincount(pairs, minlength=len(tokens.lengths)).astype(np.int32)


def _halves_of_pieces(tokenizer: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
    """Every two ids that spell a piece, `(ways, 2)`, in the order of the pieces; and how many each has."""
    special = {*tokenizer.banned_ids, tokenizer.unknown_id, tokenizer.end_id}
    ids = {
        piece: token
        for token, piece in enumerate(tokenizer.pieces)
        if token not in special and not _NOT_SPELT.fullmatch(piece)
    }
    ways = [
        (token, ids[piece[:cut]], ids[piece[cut:]])
        for piece, token in ids.items()
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    table = np.array(sorted(ways), np.int32).reshape(-1, 3)
    return table[:, 1:], np.bincount(table[:, 0], minlength=tokenizer.vocabulary_size)


# Changes to the text.


# A placeholder, a tag, an entity or an address.
_HAS_FIXED_CASE = re.compile(r"[%{}<>$&_@=\\\[]|://|\bwww\.")
_FIRST_LETTER = re.compile(r"^\W*\w")
_NUMBER = re.compile(r"(?<![\w.,:%{$-])\d+(?![\w%}-]|[.,:]\d)", re.ASCII)
_CLOSING_MARKS = ".!?…。！？:"
_PLACEHOLDERS = ("%s", "%d", "%{digit}$s", "{{{digit}}}", "{{{word}}}", "%({word})s", "${word}", "<{word}/>")


def in_capitals(text: str) -> str:
    return _change_words(text, str.upper)


def in_title_case(text: str) -> str:
    return _change_words(text, lambda word: _FIRST_LETTER.sub(lambda match: match[0].title(), word))


def _change_words(text: str, change: Callable[[str], str]) -> str:
    return " ".join(word if _HAS_FIXED_CASE.search(word) else change(word) for word in text.split(" "))


def with_copied_string(pair: Pair, generator: random.Random) -> Pair:
    """The pair with one new number, placeholder or rare string, which is the same on both sides.

    Nothing says which words translate each other, so the string goes equally far into both sentences.
    But a number that both sides have once marks a true place, and then a new number takes that place.
    """
    sources, targets = (_NUMBER.findall(text) for text in pair)
    # The words around 0 and 1 may be inflected for them.
    shared = [n for n in sources if sources.count(n) == targets.count(n) == 1 and n not in ("0", "1")]
    if shared and generator.random() < 0.5:
        old, new = generator.choice(shared), _number(generator)
        source, target = (_NUMBER.sub(lambda match: new if match[0] == old else match[0], t) for t in pair)
        return source, target
    new = generator.choice([_number, _number, _placeholder, _rare_string])(generator)
    share = generator.uniform(0, 1.1)
    return _insert(new, pair[0], share), _insert(new, pair[1], share)


def _insert(new: str, text: str, share: float) -> str:
    """Put `new` between words, `share` of the way through the text, and before its closing punctuation."""
    body = text.rstrip(_CLOSING_MARKS + " ")
    words = body.split()
    words.insert(round(share * len(words)), new)
    return " ".join(words) + text[len(body) :]


def _number(generator: random.Random) -> str:
    digits = generator.randint(1, 6)
    return str(generator.randrange(max(2, 10 ** (digits - 1)), 10**digits))


def _placeholder(generator: random.Random) -> str:
    return generator.choice(_PLACEHOLDERS).format(digit=generator.randint(1, 9), word=_word(generator))


def _rare_string(generator: random.Random) -> str:
    """An unknown name such as "Qarvel", a code such as "X47", or an address."""
    code = "".join(generator.choices(string.ascii_uppercase, k=generator.randint(1, 3)))
    name, number = _word(generator), generator.randrange(10 ** generator.randint(1, 3))
    return generator.choice([name.title(), f"{code}{number}", f"{name}@{_word(generator)}.org"])


def _word(generator: random.Random) -> str:
    return "".join(generator.choices(string.ascii_lowercase, k=generator.randint(3, 7)))
