import gettext
import random
import re
import shutil
import subprocess

import polib
import pytest
from corpus_files import public_data
from fake_translators import Fake, Scripted

from keras_transformer import InputError

TEMPLATE = r"""# A title.
msgid ""
msgstr ""
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#. For translators.
#: main.c:1
#, c-format
#| msgid "old"
msgctxt "menu"
msgid "%d file\n"
msgid_plural "%d files\n"
msgstr[0] ""
msgstr[1] ""

msgid "Click <b>here</b> &amp; \"go\""
msgstr ""

msgid   "done"
msgstr  "got"
  "owe"

#, fuzzy
msgid "guess"
msgstr "może"

#~ msgid "gone"
#~ msgstr ""
"""


def compiled(path, *flags):
    """The catalog as GNU gettext compiles it and Python reads it."""
    if not shutil.which("msgfmt"):
        pytest.skip("msgfmt is not installed")
    subprocess.run(["msgfmt", "--check", *flags, "-o", path.with_suffix(".mo"), path], check=True)
    with path.with_suffix(".mo").open("rb") as file:
        return gettext.GNUTranslations(file)


def test_empty_entries_are_filled_and_wait_for_review(translate):
    result = translate("a.pot", TEMPLATE, target_language="Polish")
    catalog = compiled(translate.output, "--use-fuzzy")
    plurals = [catalog.npgettext("menu", "%d file\n", "", count) for count in (1, 2, 5)]
    assert plurals == ["%d FILE\n", "%d FILES\n", "%d FILES\n"]
    assert catalog.gettext('Click <b>here</b> &amp; "go"') == 'CLICK <b>HERE</b> &amp; "GO"'
    assert catalog.info()["language"] == "pl"
    checked = compiled(translate.output)
    assert checked.gettext("done") == "gotowe"
    assert checked.npgettext("menu", "%d file\n", "", 1) == "%d file\n"
    assert '#. For translators.\n#: main.c:1\n#, fuzzy, c-format\n#| msgid "old"\n' in result
    assert result.endswith(TEMPLATE[TEMPLATE.index('msgid   "done"') :])
    assert translate("again.po", result) == result


def test_a_language_with_one_form_translates_the_plural(translate):
    (entry, *_) = polib.pofile(translate("a.pot", TEMPLATE, target_language="ja"))
    assert entry.msgstr_plural == {0: "%d FILES\n"}


def test_a_catalog_for_another_language_is_refused(translate):
    with pytest.raises(InputError, match="for translations into 'pl'"):
        translate("a.po", TEMPLATE.replace("Language: ", "Language: pl"), target_language="de")


def test_an_entry_stays_empty_if_a_tag_is_lost(translate):
    translator = Scripted({'<g id="0">a <g id="1">b</g></g>': '<g id="0">c</g>'})
    text = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n\nmsgid "a <b>b</b>"\nmsgstr ""\n'
    assert translate("a.po", text, translator) == text
    assert "a.po, line 4: left untranslated" in translate.warnings[0]


@pytest.mark.parametrize("seed", range(2))
def test_any_message_comes_back_from_a_translator_that_returns_its_input(translate, seed):
    generator = random.Random(seed)
    parts = [*'aä "\\\n\t<>&#\u2028', "<b>", "</b>", "&amp;", "msgstr", "word " * 9]
    messages = {"".join(generator.choices(parts, k=generator.randint(1, 12))) for _ in range(100)}
    template = polib.POFile(wrapwidth=0)
    template.extend(polib.POEntry(msgid=message) for message in sorted(messages))
    translate("a.po", f"\ufeff{template}", Fake())
    catalog = compiled(translate.output, "--use-fuzzy")
    catalog.add_fallback(type("Missing", (), {"gettext": lambda *_: None})())
    assert {message: catalog.gettext(message) for message in messages} == {each: each for each in messages}


def test_a_real_catalog_is_restored_from_its_own_memory(translate):
    (path,) = public_data("godot/valid.po")
    emptied = re.sub(r'(?m)^(msgstr(?:\[\d\])?) ".*"(?:\n".*")*', r'\1 ""', path.read_text())
    result = polib.pofile(translate("a.po", emptied, memory=path))
    compiled(translate.output, "--use-fuzzy")
    expected = {(entry.msgid, entry.msgstr.strip()) for entry in polib.pofile(path)}
    assert len(result) == 403
    assert {(entry.msgid, entry.msgstr.strip()) for entry in result} <= expected


def test_escapes_keep_their_meaning(translate):
    translate("a.po", r'msgid "ring\a \033[1mnow"' + '\nmsgstr ""\n', Fake(lambda text: f"{text}!"))
    assert compiled(translate.output, "--use-fuzzy").gettext("ring\a \033[1mnow") == "ring\a \033[1mnow!"


def test_an_empty_message_with_a_context_is_no_header(translate):
    entry = '\nmsgctxt "nothing"\nmsgid ""\nmsgstr ""\n'
    assert translate("a.pot", TEMPLATE + entry, target_language="de").endswith(entry)


@pytest.mark.parametrize(("language", "first"), [("ru", "%d FILES\n"), ("de", "ONE FILE\n")])
def test_a_form_that_also_serves_for_21_has_the_number(translate, language, first):
    result = translate("a.pot", TEMPLATE.replace('"%d file\\n', '"one file\\n'), target_language=language)
    assert polib.pofile(result)[0].msgstr_plural[0] == first
    compiled(translate.output, "--use-fuzzy")


def test_a_form_that_is_filled_is_never_dropped(translate):
    text = 'msgid "a"\nmsgid_plural "b"\nmsgstr[0] "x"\nmsgstr[1] ""\nmsgstr[2] "z"\n'
    assert polib.pofile(translate("a.po", text))[0].msgstr_plural == {0: "x", 1: "B", 2: "z"}


def test_a_script_makes_no_other_language(translate):
    text = TEMPLATE.replace("Language: ", "Language: sr@latin")
    assert "Language: sr@latin" in translate("a.po", text, target_language="sr")
