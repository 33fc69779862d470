import pytest

from keras_transformer import InputError, read_corpus

CATALOG = r"""# A comment.
msgid ""
msgstr ""
"Language: pl\n"
"Plural-Forms: nplurals=3; plural=(n==1 ? 0 : n%10>=2 && n%10<=4 ? 1 : 2);\n"

#: main.c
msgctxt "menu"
msgid ""
"Open \"%s\"\n"
"now"
msgstr "Otwórz \"%s\"\nteraz"

msgid "%d file"
msgid_plural "%d files"
msgstr[0] "%d plik"
msgstr[1] "%d pliki"
msgstr[2] "%d plików"

#, fuzzy
msgid "Guess"
msgstr "Źle"

msgid "Untranslated"
msgstr ""

#~ msgid "Old"
#~ msgstr "Stary"
"""
PAIRS = [('Open "%s"\nnow', 'Otwórz "%s"\nteraz'), ("%d file", "%d plik"), ("%d files", "%d plików")]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "pl.po").write_text(CATALOG, encoding="utf-8")
    return tmp_path / "pl.po"


def test_checked_translations_are_the_pairs(path, caplog):
    corpus = read_corpus(path)
    assert (list(corpus), corpus.empty_pairs) == (PAIRS, 1)
    assert "fuzzy entries are left out" in caplog.text


def test_the_languages_set_the_direction(path):
    swapped = [pair[::-1] for pair in PAIRS]
    assert list(read_corpus(path, source_language="en", target_language="Polish")) == PAIRS
    assert list(read_corpus(path, source_language="pl", target_language="en")) == swapped
    assert list(read_corpus(path, source_language="pl", target_language="en", reverse=True)) == swapped
    with pytest.raises(InputError, match="translations into 'pl', not 'de'"):
        read_corpus(path, target_language="de")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('msgid "Guess"', 'msgd "Guess"', r"pl\.po, line 21: this is not valid gettext"),
        ('msgstr "Źle"', 'msgstr "Źle', r"pl\.po, line 22: .*quotation mark"),
        ("n==1 ?", "open() ?", "no valid formula"),
    ],
)
def test_a_broken_catalog_is_refused(path, old, new, message):
    path.write_text(CATALOG.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_corpus(path)


def test_all_escapes_of_c_are_resolved(path):
    path.write_text(r'msgid "a\a \033[1m \x41 \303\244 \042 \\101 z"' + '\nmsgstr "b"\n')
    assert list(read_corpus(path)) == [('a\a \033[1m A ä " \\101 z', "b")]
