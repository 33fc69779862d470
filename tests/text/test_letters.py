"""Letters for which a model writes its unknown token come back, or leave a mark."""

import random
import re
import string

import pytest
import tensorflow as tf
from marian_models import train_pieces

from keras_transformer import Tokenizer, Transformer, Translator
from keras_transformer.search import Rule
from keras_transformer.text.letters import LetterRestorer, loses_letters
from keras_transformer.text.pieces import LOST, ImportedPieces, PieceRoles
from keras_transformer.text.tokenizer import as_strings

CHARACTERS = string.ascii_letters + string.digits + "äöüßéàóçăşţ.,:!'()_-"
TASKS = [("en", language, f"{language}: ") for language in ("de", "fr", "ro", "sv")]


def imported(**options):
    """A vocabulary of single characters, which lacks what T5's lacks."""
    roles = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    model = train_pieces([CHARACTERS], model_type="char", character_coverage=1, **roles, **options)
    pieces = ImportedPieces(model, PieceRoles(options["vocab_size"], 0, 0, 1, [0], True))
    return Tokenizer(pieces, task_prefixes=TASKS)


@pytest.fixture(scope="module")
def lacking():
    return imported(vocab_size=90)


def restorer_for(tokenizer, language):
    spellings = tf.constant([piece.replace("▁", " ") for piece in tokenizer.pieces])
    return LetterRestorer(tokenizer.with_prefix(language and f"{language}: "), spellings)


def restore(restorer, sources, translations):
    """In the translations, "?" stands for the unknown token."""
    texts = as_strings([text.replace("?", LOST) for text in translations])[:, None]
    return [text.decode() for text in restorer.restore(as_strings(sources), texts)[:, 0].numpy()]


@pytest.mark.parametrize(
    ("language", "source", "written", "expected"),
    [
        ("de", "", "?rzte aus ?gypten (?l, ?ußerung)", "Ärzte aus Ägypten (Öl, Äußerung)"),
        ("de", "", "?ste in ?sterreich, EU-??mter", "Äste in Österreich, EU-Ämter"),
        ("fr", "", "?a va. ?tes-vous na?f, mon c?ur", "Ça va. Êtes-vous naïf, mon cœur"),
        ("fr", "", "?uvre de No?l: une belle ?uvre", "Œuvre de Noël: une belle œuvre"),
        ("fr", "", "? demain, 5 ? 3", "À demain, 5 � 3"),
        ("ro", "", "?i ?ara, ?tiinţa, ?ările", "Și Țara, Știinţa, Țările"),
        ("de", "", "? 5 und ?qxz", "� 5 und �qxz"),
        ("sv", "", "?nderung", "�nderung"),
        (None, "", "? ?nderung, c?ur", "� Änderung, cœur"),
        ("de", "To Łódź or A\u030arhus…", "Nach ?rhus oder ?ód?", "Nach Århus oder Łódź"),
        ("de", "Wałęsa's {name} § 5", "? 5: ?name? von Wa?sa", "§ 5: {name} von Wałęsa"),
        ("de", "Mr Ångström", "?rger mit ?ngström", "Ärger mit Ångström"),
        ("de", "§ or ©", "? oder ?", "� oder �"),
    ],
)
def test_letters_come_from_the_source_or_the_table(lacking, language, source, written, expected):
    assert restore(restorer_for(lacking, language), [source], [written]) == [expected]


def test_a_letter_that_fine_tuning_has_added_but_not_yet_taught_is_still_restored(lacking):
    restorer = restorer_for(lacking.with_characters(["Ä", "Ö", "Å"]), "de")
    written = "?rzte aus ?sterreich, Ägypten und ?rhus"
    assert restore(restorer, ["Århus"], [written]) == ["Ärzte aus Österreich, Ägypten und Århus"]


def test_each_unknown_token_leaves_something_whatever_else_is_in_the_batch(lacking):
    generator, restorer = random.Random(0), restorer_for(lacking, "de")
    sources, translations = (
        ["".join(generator.choices(alphabet, k=generator.randrange(8))) for _ in range(60)]
        for alphabet in ("al žø_", "al ?_.")
    )
    together = restore(restorer, sources, translations)
    assert together == [restore(restorer, [a], [b])[0] for a, b in zip(sources, translations, strict=True)]
    for written, restored in zip(translations, together, strict=True):
        assert re.sub("[^al _.]+", "?", restored) == re.sub(r"\?+", "?", written)
        assert LOST not in restored


def test_a_vocabulary_that_spells_everything_needs_no_restoring(lacking, tokenizer):
    assert loses_letters(lacking)
    assert not loses_letters(tokenizer)
    assert not loses_letters(imported(vocab_size=350, byte_fallback=True))


def test_decoding_alone_gives_nothing_for_the_unknown_token(lacking):
    ids = lacking.encode("Öl À la cœur Ö")
    assert lacking.decode(ids).split() == ["l", "la", "cur"]
    marked = lacking.detokenize(tf.ragged.constant([ids]), marks_unknown=True)
    assert marked[0].numpy().decode().replace(LOST, "?") == "?l ? la c?ur ?"


class Recite(Rule):
    """Makes a model write given tokens."""

    def __init__(self, ids):
        self.ids = tf.constant(ids)

    def __call__(self, log_probabilities, step):
        wanted = self.ids[tf.minimum(step.index, tf.size(self.ids) - 1)]
        return tf.zeros_like(log_probabilities) + tf.one_hot(wanted, log_probabilities.shape[1], 0.0, -30.0)


def test_a_translator_restores_letters(lacking):
    tokenizer = lacking.with_prefix("de: ")
    model = Transformer(90, num_layers=1, hidden_dim=8, num_heads=1, intermediate_dim=8, padding_id=0)
    rule = Recite([*tokenizer.encode("Öl , Žqx"), tokenizer.end_id])
    translator = Translator(model, tokenizer, rules=[rule], beam_size=1, engine="eager")

    assert translator.translate(["oil", "oil Žqx"], protect=False) == ["Öl, �qx", "Öl, Žqx"]
    assert translator.translate(["oil Žqx"], protect=False, engine="graph") == ["Öl, Žqx"]
    assert translator.translate(["oil", "oil"], prefixes=["Öl", "Ä"], protect=False) == [
        "Öl , �qx",
        "Äl , �qx",
    ]
    assert translator.translate(["oil town"], glossary={"town": "Žqx"}) == ["Öl, Žqx"]
    ((best, second),) = translator.translate_nbest(["oil"], beam_size=2)
    assert best.translation == "Öl, �qx"
    assert LOST not in second.translation
    assert {"Ö", "�"} & set(second.translation)

    warnings = translator.check(["oil", "oil �"], [best.translation] * 2)
    assert warnings == [["lost letter: the model could not write a character in '�qx'"], []]
