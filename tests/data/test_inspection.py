from corpus_files import PAIRS

from keras_transformer.data.inspection import inspect_corpus


def test_counts():
    pairs = [("a b", "x"), ("a b", "x"), ("a b", "y"), ("same", "same"), ("c", " "), ("w " * 9, "z")]
    report = inspect_corpus(iter(pairs), valid=[("a b", "x"), ("a b", "q"), ("new", "x")], max_length=8)
    assert (report.pairs, report.words, report.empty_pairs, report.long_pairs) == (5, 21, 1, 1)
    assert (report.duplicate_pairs, report.repeated_sources, report.untranslated_pairs) == (1, 1, 1)
    assert (report.valid_pairs, report.valid_sources_seen, report.valid_pairs_seen) == (3, 2, 1)
    assert "1 pair skipped, with a side over 8 tokens (an estimate)" in report.short()
    assert "2 of 3 validation pairs share their source" in report.short()
    assert "source 1 2 9 9" in " ".join(report.full().split())


def test_duplicates_are_found_across_batches():
    report = inspect_corpus([(str(number % 2500), "x") for number in range(4100)])
    assert (report.pairs, report.duplicate_pairs, len(report.first_pairs)) == (4100, 1600, 5)


def test_scripts_without_spaces_have_words():
    assert inspect_corpus([("I like cats", "我很喜欢小猫")]).words == 6


def test_the_short_form_of_a_clean_corpus():
    expected = "3 pairs, about 13 words\n  1 source: A dog runs.\n    target: Ein Hund läuft."
    assert inspect_corpus(PAIRS).short() == expected


def test_control_characters_are_escaped_and_long_text_is_cut():
    text = inspect_corpus([("\x1b[2Ja\rb\n\x9b\u202e", "👩‍💻" + "x" * 999)]).full()
    assert r"source: \x1b[2Ja\rb\n\x9b\u202e" in text
    assert "👩‍💻" + "x" * 197 + "…" in text


def test_an_empty_corpus():
    assert inspect_corpus([], valid=PAIRS).full().startswith("0 pairs")
