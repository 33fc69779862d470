import pytest

from keras_transformer.errors import InputError
from keras_transformer.plots.view import find_word, piece_labels

TOKENS = [" A", " skate", "boarder", " in", " a", " T", "-", "shirt", " in", " ", "北", "京", ".", "</s>"]


@pytest.mark.parametrize(
    ("word", "spans"),
    [
        ("skateboarder", [(1, 3)]),
        ("SKATEBOARDER", [(1, 3)]),
        ("a", [(4, 5)]),
        ("in", [(3, 4), (8, 9)]),
        ("T-shirt", [(5, 8)]),
        ("北京", [(10, 12)]),
        ("京", [(11, 12)]),
        ("</s>", [(13, 14)]),
    ],
)
def test_finds_every_occurrence_of_a_whole_word(word, spans):
    assert find_word(TOKENS, word) == [range(*span) for span in spans]


@pytest.mark.parametrize("word", ["skate", "boarder", "dog", "", " "])
def test_a_missing_word_lists_the_words(word):
    with pytest.raises(InputError, match="The words are 'A', 'skateboarder', 'in', 'a', 'T'"):
        find_word(TOKENS, word)


def test_labels_mark_continuations_and_show_the_invisible():
    tokens = [" skate", "boarder", ".", " ", "北", "京", "\x00\n", " हि", "ंदी"]
    assert piece_labels(tokens) == ["skate", "·boarder", ".", "␣", "北", "京", r"\x00\n", "हि", "·ंदी"]


def test_a_character_spelt_in_bytes_stays_in_its_word():
    tokens = [" na", "", "ï", "ve", " ", "", "", "狗", "</s>"]
    assert find_word(tokens, "naïve") == [range(4)]
    assert find_word(tokens, "狗") == [range(5, 8)]
    assert piece_labels(tokens)[:4] == ["na", "·…", "·ï", "·ve"]
