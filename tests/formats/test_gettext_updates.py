"""Updating a catalog that exists, and reusing one as a memory. GNU's msgmerge is the reference."""

import random
import shutil
import subprocess

import polib
import pytest
from corpus_files import public_data, write
from fake_translators import Fake, shout

from keras_transformer import InputError, translate_document

HEADER = r"""# The team's copyright.
msgid ""
msgstr ""
"POT-Creation-Date: 2020\n"
"Last-Translator: The team\n"
"Language: de\n"
"Content-Type: text/plain; charset=UTF-8\n"
"Plural-Forms: nplurals=2; plural=n != 1;\n"

"""
TEMPLATE_HEADER = (
    'msgid ""\nmsgstr "POT-Creation-Date: 2021\\nContent-Type: text/plain; charset=UTF-8\\n"\n\n'
)
BOOKS = 'msgctxt "verb"\nmsgid "Book"\nmsgstr "{}"\n\nmsgctxt "noun"\nmsgid "Book"\nmsgstr "{}"\n'


def gnu(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def update(tmp_path):
    """Gives the updated catalog, after checking that a second run changes nothing and translates nothing."""

    def update(template, existing, **options):
        source, update.output = write(tmp_path, "a.pot", template), write(tmp_path, "de.po", existing)
        translate_document(Fake(shout), source, update.output, **options)
        first, idle = update.output.read_bytes(), Fake()
        translate_document(idle, source, update.output, **options)
        assert (update.output.read_bytes(), idle.calls) == (first, [])
        return first.decode()

    return update


def random_catalogs(generator):
    template, existing = polib.POFile(), polib.POFile()
    for number in generator.sample(range(200), 200):
        for catalog in (each for each in (template, existing) if generator.random() < 0.7):
            entry = polib.POEntry(
                msgid=f'word "{number // 2}"\n' + "long " * (number % 7 * 4 + 1),
                msgctxt=[None, "menu"][number % 2],
                occurrences=[("main.c", str(generator.randrange(3)))],
                comment=generator.choice(["", "From the program."]),
                flags=generator.choice([[], ["c-format"]]),
            )
            text = generator.choice(["", "Wort\nä", "Wort"]) if catalog is existing else ""
            if number % 5 == 0:
                entry.msgid_plural, entry.msgstr_plural = "words", {0: text, 1: text and "Wörter"}
            else:
                entry.msgstr = text
            if text:
                entry.tcomment, entry.obsolete = generator.choice(["", "A note."]), generator.random() < 0.2
                entry.flags += generator.choice([[], ["fuzzy"]])
            catalog.append(entry)
    return TEMPLATE_HEADER + str(template).partition("\n\n")[2], HEADER + str(existing).partition("\n\n")[2]


@pytest.mark.parametrize("seed", range(3))
def test_an_update_is_that_of_msgmerge_with_the_gaps_filled(update, tmp_path, seed):
    template, existing = random_catalogs(random.Random(seed))
    paths = write(tmp_path, "old.po", existing), write(tmp_path, "new.pot", template)
    expected = polib.pofile(gnu("msgmerge", "--no-fuzzy-matching", "--quiet", *paths))
    result = polib.pofile(update(template, existing))
    gnu("msgfmt", "--check", "-o", "/dev/null", update.output)
    assert (result.header, result.metadata) == (expected.header, expected.metadata)
    for ours, theirs in zip(result, expected, strict=True):
        fields = ["msgctxt", "msgid", "msgid_plural", "obsolete", "tcomment"]
        fields += [] if theirs.obsolete else ["comment", "occurrences"]
        if theirs.msgstr or any(theirs.msgstr_plural.values()):
            fields += ["msgstr", "msgstr_plural"]
            assert set(ours.flags) == set(theirs.flags)
        else:
            assert (ours.msgstr or ours.msgstr_plural[0]) == shout(ours.msgid)
            assert set(ours.flags) == {"fuzzy", *theirs.flags}
        assert [getattr(ours, field) for field in fields] == [getattr(theirs, field) for field in fields]


def test_a_real_catalog_keeps_every_byte(update):
    (path,) = public_data("godot/valid.po")
    template = polib.pofile(path)
    for entry in template:
        entry.msgstr, entry.msgstr_plural = "", dict.fromkeys(entry.msgstr_plural, "")
    result = update(f'{template}\nmsgid "new"\nmsgstr ""\n', path.read_text())
    assert result == path.read_text().rstrip() + '\n\n#, fuzzy\nmsgid "new"\nmsgstr "NEW"\n'
    gnu("msgfmt", "--check", "-o", "/dev/null", update.output)


def test_what_msgmerge_would_drop_is_kept(update):
    existing = HEADER + (
        '#, checked\n#= mine\nmsgid "a"\nmsgid_plural "as"\nmsgstr[0] "ein"\nmsgstr[1] "viele"\n\n'
        '# Ask the lawyer.\nmsgid "gone"\nmsgstr ""\n\n# The end.\n'
    )
    assert update('#: a.c:1\nmsgid "a"\nmsgstr ""\n', existing) == HEADER + (
        '# msgstr[1] "viele"\n#: a.c:1\n#, fuzzy, checked\n#= mine\nmsgid "a"\nmsgstr "ein"\n\n'
        '# Ask the lawyer.\n#~ msgid "gone"\n#~ msgstr ""\n\n# The end.\n'
    )


def test_a_translation_that_does_not_fit_a_new_format_flag_becomes_fuzzy(update):
    result = update('#, c-format\nmsgid "a %d"\nmsgstr ""\n', HEADER + 'msgid "a %d"\nmsgstr "b %s"\n')
    assert result.endswith('#, fuzzy, c-format\nmsgid "a %d"\nmsgstr "b %s"\n')


def test_the_existing_catalog_keeps_its_line_ends_and_its_letters(update):
    existing = (HEADER + 'msgid "a"\nmsgstr "ä \\366"\n').replace("UTF-8", "ISO-8859-1").replace("\n", "\r\n")
    expected = HEADER + 'msgid "a"\nmsgstr "ä ö"\n'
    assert update('msgid "a"\nmsgstr ""\n', existing.encode("latin-1")) == expected.replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("existing", "message"),
    [
        ("Dear diary,\n", "de.po, line 1: this is not valid gettext"),
        (HEADER + '<<<<<<< HEAD\nmsgid "a"\nmsgstr "b"\n', "de.po, line 10"),
        (HEADER + 'msgid "a"\nmsgstr "b"\nmsgid "a"\nmsgstr "c"\n', "line 12: .* also in line 10"),
        (HEADER.replace(": de", ": zh_TW"), "de.po is for translations into 'zh_TW'"),
    ],
)
def test_an_output_that_cannot_be_merged_is_left_alone(update, existing, message):
    with pytest.raises(InputError, match=message):
        update('msgid "a"\nmsgstr ""\n', existing, target_language="zh_CN")
    assert update.output.read_text() == existing


def test_a_memory_matches_contexts_and_keeps_approval(translate, tmp_path):
    plural = 'msgid "day"\nmsgid_plural "days"\nmsgstr[0] "{}"\nmsgstr[1] "{}"\n'
    approved = f"{BOOKS.format('Buchen', 'Buch')}\n{plural.format('Tag', 'Tage')}"
    memory = write(tmp_path, "memory.po", HEADER + approved)
    template = f'{HEADER}{BOOKS.format("", "")}\n{plural.format("", "")}\nmsgid "Book"\nmsgstr ""\n'
    result = translate("a.pot", template, memory=memory)
    assert result == f'{HEADER}{approved}\n#, fuzzy\nmsgid "Book"\nmsgstr "Buch"\n'


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_catalog_is_refused_or_stays_valid(translate, seed):
    generator = random.Random(seed)
    text = HEADER + '#| msgid "x"\n' + BOOKS.format("", "Buch") + '\n#~ msgid "a"\n#~ msgstr "b"\n'
    for number in range(100):
        cut = generator.randrange(len(text))
        damage = generator.choice(["", '"', "\\", "\n", "#", "#~", "msgid", "[9]", "\\777", "%"])
        try:
            result = translate(f"{number}.po", text[:cut] + damage + text[cut + generator.randrange(3) :])
        except InputError:
            continue
        assert translate(f"{number}-again.po", result) == result
