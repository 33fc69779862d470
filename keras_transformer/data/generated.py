"""A generated English-German corpus, small enough in its grammar to learn in a minute.

No person wrote or translated these sentences: they come from the patterns below. They test
that a model learns to reorder and inflect, and say nothing about its quality on real text.
"""

import random
from typing import NamedTuple

from keras_transformer.errors import require
from keras_transformer.formats.reading import Pair

MAX_SIZE = 5_000_000
_WORD_COUNTS = range(8, 15)


class _Verb(NamedTuple):
    english: str
    english_past: str
    german: str
    german_participle: str


class _Noun(NamedTuple):
    english: str
    english_plural: str
    german: str
    german_plural: str
    gender: str


def _table(text: str) -> list[Pair]:
    """Read `"cat/Katze, dog/Hund"`."""
    entries = (entry.strip().partition("/") for entry in text.split(","))
    return [(english, german) for english, _, german in entries]


_NAMES = ["Anna", "Paul", "Maria", "Felix"]
_PEOPLE = _table(
    """the man/der Mann, the woman/die Frau, the child/das Kind, the girl/das Mädchen,
    my brother/mein Bruder, my sister/meine Schwester, our father/unser Vater, our mother/unsere Mutter"""
)
_CITIES = _table("Berlin/Berlin, Munich/München, Cologne/Köln, Vienna/Wien, Rome/Rom, Prague/Prag")
_WEEKDAYS = _table(
    """Monday/Montag, Tuesday/Dienstag, Wednesday/Mittwoch, Thursday/Donnerstag, Friday/Freitag,
    Saturday/Samstag, Sunday/Sonntag"""
)
_MONTHS = _table(
    """January/Januar, February/Februar, March/März, April/April, May/Mai, June/Juni, July/Juli,
    August/August, September/September, October/Oktober, November/November, December/Dezember"""
)
_ADJECTIVES = _table("red/rot, green/grün, blue/blau, small/klein, new/neu, old/alt")
_AUXILIARIES = _table("will/wird, must/muss, can/kann, wants to/will")
_REPORTING_VERBS = _table("says/sagt, knows/weiß, believes/glaubt")
_VERBS = [
    _Verb("buy", "bought", "kaufen", "gekauft"),
    _Verb("sell", "sold", "verkaufen", "verkauft"),
    _Verb("find", "found", "finden", "gefunden"),
    _Verb("order", "ordered", "bestellen", "bestellt"),
    _Verb("repair", "repaired", "reparieren", "repariert"),
    _Verb("deliver", "delivered", "liefern", "geliefert"),
]
_NOUNS = [
    _Noun("table", "tables", "Tisch", "Tische", "masculine"),
    _Noun("chair", "chairs", "Stuhl", "Stühle", "masculine"),
    _Noun("hat", "hats", "Hut", "Hüte", "masculine"),
    _Noun("lamp", "lamps", "Lampe", "Lampen", "feminine"),
    _Noun("bag", "bags", "Tasche", "Taschen", "feminine"),
    _Noun("clock", "clocks", "Uhr", "Uhren", "feminine"),
    _Noun("car", "cars", "Auto", "Autos", "neuter"),
    _Noun("bicycle", "bicycles", "Fahrrad", "Fahrräder", "neuter"),
    _Noun("boat", "boats", "Boot", "Boote", "neuter"),
]
# The indefinite article and the adjective's ending, in the accusative.
_ACCUSATIVE = {"masculine": ("einen", "en"), "feminine": ("eine", "e"), "neuter": ("ein", "es")}

# Between them: the verb in second place, first in a question and last after "dass"; participles
# and infinitives at the end; and time before place before object.
_PATTERNS = [
    ("{who} {did} {what} {where} {when}.", "{who} hat {when} {where} {what} {done}."),
    ("{when}, {who} {did} {what} {where}.", "{when} hat {who} {where} {what} {done}."),
    ("{who} {will} {do} {what} {where} {when}.", "{who} {will} {when} {where} {what} {do}."),
    ("{when}, {who} {will} {do} {what} {where}.", "{when} {will} {who} {where} {what} {do}."),
    ("did {who} {do} {what} {where} {when}?", "hat {who} {when} {where} {what} {done}?"),
    ("{name} {says} that {who} {did} {what} {when}.", "{name} {says}, dass {who} {when} {what} {done} hat."),
]


def generated_corpus(size: int, *, seed: int = 0) -> list[Pair]:
    """Generate `size` distinct English sentences of 8 to 14 words, each with its one German translation.

    A larger `size` with the same seed extends the same list, so a slice from its end is unseen text.
    For example: "On May 3, my sister bought 12 red chairs in Munich." is
    "Am 3. Mai hat meine Schwester in München 12 rote Stühle gekauft."

    Example:
        ```python
        source, target = generated_corpus(100)[0]
        ```
    """
    require(0 <= size <= MAX_SIZE, "size", f"between 0 and {MAX_SIZE:,}", size)
    generator = random.Random(seed)
    translations: dict[str, str] = {}
    while len(translations) < size:
        english, german = _sentence(generator)
        if len(english.split()) in _WORD_COUNTS and len(german.split()) in _WORD_COUNTS:
            translations[english] = german
    return list(translations.items())


def _sentence(generator: random.Random) -> Pair:
    verb, name, city = generator.choice(_VERBS), generator.choice(_NAMES), generator.choice(_CITIES)
    phrases = {
        "who": generator.choice(_PEOPLE + [(other, other) for other in _NAMES if other != name]),
        "what": _things(generator),
        "when": _date(generator),
        "where": (f"in {city[0]}", f"in {city[1]}"),
        "name": (name, name),
        "says": generator.choice(_REPORTING_VERBS),
        "will": generator.choice(_AUXILIARIES),
        "do": (verb.english, verb.german),
        "did": (verb.english_past, ""),
        "done": ("", verb.german_participle),
    }
    english, german = (
        pattern.format_map({slot: phrase[side] for slot, phrase in phrases.items()})
        for side, pattern in enumerate(generator.choice(_PATTERNS))
    )
    return english[0].upper() + english[1:], german[0].upper() + german[1:]


def _things(generator: random.Random) -> Pair:
    noun, (english, german) = generator.choice(_NOUNS), generator.choice(_ADJECTIVES)
    if generator.random() < 0.3:
        article, ending = _ACCUSATIVE[noun.gender]
        english_article = "an" if english[0] in "aeiou" else "a"
        return f"{english_article} {english} {noun.english}", f"{article} {german}{ending} {noun.german}"
    count = generator.randint(2, 20)
    return f"{count} {english} {noun.english_plural}", f"{count} {german}e {noun.german_plural}"


def _date(generator: random.Random) -> Pair:
    if generator.random() < 0.25:
        english, german = generator.choice(_WEEKDAYS)
        return f"on {english}", f"am {german}"
    (english, german), day = generator.choice(_MONTHS), generator.randint(1, 28)
    return f"on {english} {day}", f"am {day}. {german}"
