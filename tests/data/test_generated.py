import re

from keras_transformer.data.generated import generated_corpus


def test_sentences_are_distinct_and_of_8_to_14_words():
    pairs = generated_corpus(3000)
    assert len(dict(pairs)) == 3000
    assert all(8 <= len(text.split()) <= 14 for pair in pairs for text in pair)
    assert len({word.strip(".,?").lower() for pair in pairs for text in pair for word in text.split()}) < 250


def test_a_seed_gives_one_list_that_size_extends():
    assert generated_corpus(20, seed=1) == generated_corpus(50, seed=1)[:20] != generated_corpus(20, seed=2)


def test_the_german_is_reordered_and_inflected():
    rules = {
        r"[Oo]n May (\d+)": r"[Aa]m \1\. Mai",
        r"^On \w+, the man bought": r"^Am \w+ hat der Mann .* gekauft\.$",
        r"that .* found": r", dass .* gefunden hat\.$",
        r"wants to sell": r" will .* verkaufen\.$",
        r"an old hat": r"einen alten Hut",
        r"a red car": r"ein rotes Auto",
        r"(\d+) new chairs": r" \1 neue Stühle",
    }
    pairs = generated_corpus(3000)
    for english, german in rules.items():
        matches = [(match, target) for source, target in pairs if (match := re.search(english, source))]
        assert matches, english
        for match, target in matches:
            assert re.search(german.replace(r"\1", match[match.lastindex or 0]), target)
