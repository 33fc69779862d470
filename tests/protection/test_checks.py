import os
from pathlib import Path

import pytest

from keras_transformer import read_corpus


def kinds(warnings):
    return [[warning.split(":")[0] for warning in found] for found in warnings]


def test_each_kind_of_warning_and_its_innocent_neighbour(translator):
    cases = [
        ("It costs 1,234.50 euros.", "Es kostet 1.234,50 Euro.", []),
        ("It costs 417.35 euros.", "Es kostet 41.735 Euro.", ["changed number"]),
        ("Go on 03/25/2024.", "Geh am 25.3.2024.", []),
        ("Go on 03/25/2024.", "Geh am 26.03.2024.", ["changed number"]),
        ("Bus 88 stops.", "Bus 888 hält.", ["changed number"]),
        ("7", "7 7777.", ["changed number"]),
        ("Take 2 pills.", "Nimm 5 Pillen.", ["changed number"]),
        ("It is 0.125 or 1,234.567 wide.", "Es ist 0,125 oder 1.234,567 breit.", []),
        ("It is 1,234.567 wide.", "Es ist 1.234.567 breit.", ["changed number"]),
        ("Delete %s of %d", "%d von %s löschen", ["changed placeholders"]),
        ("Change it.", "ndern Sie es.", ["lost capital"]),
        ("Пожалуйста, попробуйте ещё раз позже.", "Please try again later.", []),
        ("At 5 pm, 12 came.", "Um 17 Uhr kamen zwölf.", []),
        ("It is $1,208.40.", "Es sind $1,208,40.", ["changed number"]),
        ("It is 1234.567 wide.", "Es ist 1.234.567 breit.", ["changed number"]),
        ("At 12:15 am, go.", "Um 0:15 Uhr los.", []),
        ("At 12:15 am, go.", "Um 12:15 Uhr los.", ["changed number"]),
        ("At 12:15 am, go.", "Um 12:15 Uhr nachts los.", []),
        ("At 12 pm or 12 am.", "Um 12 oder 24 Uhr.", []),
        ("Go at 5:30 p.m.", "Partez à 17 h 30.", []),
        ("GO AT 8:19 AM.", "PARTEZ À 8H19.", []),
        ("It is -1,250 euros.", "Ce sont 1 250 euros.", ["changed number"]),
        ("It is -$5.", "Es sind 5 $.", ["changed number"]),
        ("It is -$5 or -12.5.", "Es sind -5 $ oder −12,5.", []),
        ("It is -5 degrees.", "Es sind minus 5 Grad.", []),
        ("It was -3% in 2020.", "Es waren 2020 -3 %.", []),
        ("-12.5 is cold.", "12,5 ist kalt.", ["changed number"]),
        ("-3 eggs", "• 3 Eier", []),
        ("It was -5 degrees.", "-Es waren 5 Grad.", ["changed number"]),
        ("20% off", "-20 % auf alles", []),
        ("It is -$50.", "Es sind $-50.", []),
        ("Open 9 am -5 pm.", "Offen von 9 bis 17 Uhr.", []),
        ("-2 of them left.", "-Zwei von ihnen gingen.", []),
        ("He left –20 years on.", "Er ging nach 20 Jahren.", []),
        ("Read 100-200.", "Lies 100 bis 200.", []),
        ("Go at 5 pm.", "Geh um 5 Uhr.", ["changed number"]),
        ("Go at 5 am.", "Geh um 17 Uhr.", ["changed number"]),
        ("Go at 5:30.", "Geh um 17.30 Uhr.", []),
        ("Geh um 17:30 Uhr.", "Go at 5:30 pm.", []),
        ("Geh um 17:30 Uhr.", "Go at 5:30 am.", ["changed number"]),
        ("Um 12:15 am Montag.", "At 12:15 on Monday.", []),
        ("Copy the .env file.", "Kopiere die .env-Datei.", []),
        ("The {n, selectordinal, one {#st}} day", "{n, selectordinal, one {Der #. Tag}}", []),
        ("Open <b>%s</b> now.", "Öffne <b>es</b> jetzt.", ["missing span"]),
        ("My wallet is red.", "Meine Brieftasche ist rot.", ["missed term"]),
        ("My wallets, my wallet.", "Meine Geldbörsen.", []),
        ("been", "Benenenenen.", ["repetition"]),
        ("The dog runs.", "Der Hund, der Hund, der Hund rennt.", ["repetition"]),
        ("Ha ha ha ha!", "Ha ha ha!", []),
        ("The dog runs in the snow.", "The dog runs in the snow", ["untranslated"]),
        ("New York", "New York", []),
        ("The dog runs in the snow, and the cat sleeps.", "Der Hund.", ["too short"]),
        ("The dog runs in the snow, and the cat sleeps.", "狗在雪地里跑，猫在睡觉。", []),
        ("Dog", "", ["too short"]),
        ("", "", []),
    ]
    sources, translations, expected = zip(*cases, strict=True)
    # The toy model knows none of these words, so it cannot judge what is invented.
    warnings = translator.check(sources, translations, glossary={"wallet": "Geldbörse"}, verify=False)
    assert kinds(warnings) == list(expected)


def test_the_last_resort_is_reported(translator):
    sources = ["Red dog runs %s today.", "Red <b>dog</b> runs."]
    assert kinds(translator.check(sources, translator.translate(sources))) == [["put back"], []]


def test_few_human_translations_get_a_warning(translator):
    folder = Path(os.environ.get("KERAS_TRANSFORMER_TEST_DATA", ""), "wmt13")
    if not folder.is_dir():
        pytest.skip("KERAS_TRANSFORMER_TEST_DATA has no wmt13")
    pairs = read_corpus(folder / "newstest2013.en", folder / "newstest2013.de")
    warnings = translator.check(*zip(*pairs, strict=True))
    assert sum(map(bool, warnings)) < 0.05 * len(warnings)
