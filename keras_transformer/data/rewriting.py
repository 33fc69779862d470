"""Changes to the text of a pair that leave its sides translations of each other."""

import random
import re
import string
from collections.abc import Callable

from keras_transformer.data.readers.options import Pair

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
