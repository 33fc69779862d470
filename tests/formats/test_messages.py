"""Format directives, menu keys and plural forms within a gettext catalog."""

import random
import re
import shutil
import subprocess

import polib
import pytest
from fake_translators import Fake, Scripted


def catalog(*messages, flag="", header=""):
    result = polib.POFile()
    result.extend(polib.POEntry(msgid=message, flags=[flag] if flag else []) for message in messages)
    return str(result).replace('msgstr ""', f'msgstr "{header}"', 1)


def targets(text):
    return [entry.msgstr for entry in polib.pofile(text)]


DIRECTIVES = {
    "c": ["% d", "%-5.2lf", "%*s", "%<PRIu64>", "%zu"],
    "python": ["%(user name)s", "%(n) d", "%(x).2f"],
    "python-brace": ["{name}", "{a.b[c]}", "{d:{width}}"],
    "java": ["{0}", "{1,date,short}", "{2,number,#.##}"],
    "java-printf": ["%1$s", "%2$,d", "%3$tY"],
    "csharp": ["{0}", "{1,-5:x}"],
    "lisp": ["~a", "~:d", "~5,'0d", "~%"],
    "sh": ["$file_name", "${user}"],
    "qt": ["%1", "%L2"],
    "php": ["%'x10s", "%d"],
    "perl-brace": ["{name}"],
}


@pytest.mark.parametrize("language", DIRECTIVES)
def test_a_hostile_model_cannot_change_the_directives(translate, language):
    generator, directives = random.Random(0), DIRECTIVES[language]
    messages = [f"a{number} {' and '.join(directives)} z" for number in range(40)]
    noise = ["%", "%s", "{", "}", "{9}", "'", "~", "~a", "$x", "%7", "1", " ", "b"]
    translator = Fake(lambda text: text.upper() + "".join(generator.choices(noise, k=generator.randrange(2))))
    result = targets(translate("a.pot", catalog(*messages, flag=f"{language}-format"), translator))
    assert re.sub("<[^>]*>|and", "", translator.calls[0][0]).split() == ["a0", "z"]
    assert any(result) and all(directive in text for text in result if text for directive in directives)
    if not shutil.which("msgfmt"):
        pytest.skip("msgfmt is not installed")
    subprocess.run(
        ["msgfmt", "--check-format", "--use-fuzzy", "-o", "/dev/null", translate.output], check=True
    )


@pytest.mark.parametrize(
    ("flag", "source", "seen", "answer", "expected"),
    [
        ("java-format", "Can''t", "Can't", "l'a {x}", "l''a '{'x'}'"),
        ("c-format", "5%% off", "5% off", "5 % de", "5 %% de"),
        ("python-brace-format", "a {{b}}", "a {b}", "{b} c", "{{b}} c"),
        ("no-c-format", "5% off", "5% off", "5% de", "5% de"),
    ],
)
def test_the_model_sees_text_and_the_catalog_gets_escapes(translate, flag, source, seen, answer, expected):
    assert targets(translate("a.pot", catalog(source, flag=flag), Scripted({seen: answer}))) == [expected]


@pytest.mark.parametrize(("flag", "expected"), [("c-format", "%2$s von %1$s"), ("python-format", "")])
def test_arguments_that_change_places_get_numbers_where_they_can(translate, flag, expected):
    swap = Scripted(
        {'<g id="0"><x id="1"/> has <x id="2"/></g>': '<g id="0"><x id="2"/> von <x id="1"/></g>'}
    )
    assert targets(translate("a.pot", catalog("%s has %s", flag=flag), swap)) == [expected]
    assert len(translate.warnings) == (not expected)


def test_the_model_is_told_which_directives_are_numbers(translate):
    translate("a.pot", catalog("%s has %d files", flag="c-format"), translator := Fake())
    assert translator.calls == [['<g id="0"><x id="1"/> has <x id="2" ctype="x-count"/> files</g>']]


def test_the_model_is_told_that_the_only_count_of_a_singular_is_one(translate):
    entry = '#, c-format\nmsgid "{0} file"\nmsgid_plural "{0} files"\nmsgstr[0] ""\nmsgstr[1] ""\n\n'
    result = translate(
        "a.pot", entry.format("%s: %d") + entry.format("%d of %d"), translator := Fake(str.upper)
    )
    assert [text.count("x-count-one") for text in translator.calls[0]] == [1, 0, 0, 0]
    assert polib.pofile(result)[0].msgstr_plural == {0: "%s: %d FILE", 1: "%s: %d FILES"}


def test_a_sticky_flag_counts_and_stays(translate):
    result = translate("a.pot", '#= no-wrap, lisp-format\nmsgid "a ~d"\nmsgstr ""\n')
    assert result.endswith('#= no-wrap, lisp-format\n#, fuzzy\nmsgid "a ~d"\nmsgstr "A ~d"\n')


def test_a_declared_encoding_is_obeyed(translate):
    text = catalog("ソ表", header=r"Content-Type: text/plain; charset=Shift_JIS\n")
    result = translate("a.pot", text.encode("shift_jis"))
    assert targets(result) == ["ソ表"] and "charset=UTF-8" in result


@pytest.mark.parametrize(
    ("header", "messages", "seen"),
    [
        (
            "",
            ["_Open", "Sa_ve & go", "Set file_name", "LC_ALL"],
            ["&Open", "Sa&ve & go", "Set file_name", "LC_ALL"],
        ),
        ("", ["_Open R&D", "_Open"], ["&Open"]),
        ("", ["&Open", "Call _ready"], ["&Open", "Call _ready"]),
        ("", ["Call _ready", "a_b"], ["Call _ready", "a_b"]),
        (r"X-Accelerator-Marker: ~\n", ["~Open"], ["&Open"]),
    ],
)
def test_the_model_gets_a_menu_key_as_an_ampersand(translate, header, messages, seen):
    translator = Fake(str.upper)
    result = translate("a.pot", catalog(*messages, header=header), translator)
    assert targets(result) == [message.upper() for message in messages]
    assert [text for text in translator.calls[0] if "<g" not in text] == seen


@pytest.mark.parametrize(
    ("rule", "with_number", "without_number"),
    [
        ("nplurals=2; plural=n != 1;", "sp", "sp"),
        ("nplurals=2; plural=n > 1;", "sp", "pp"),  # French: 0 and 1.
        ("nplurals=4; plural=n%100==1 ? 0 : n%100==2 ? 1 : n%100==3 || n%100==4 ? 2 : 3;", "sppp", "pppp"),
        ("nplurals=2; plural=n==5;", "pp", "pp"),
        ("nplurals=3; plural=n==0 ? 0 : n==1 ? 1 : 2;", "psp", "psp"),
    ],
)
def test_the_rule_chooses_the_source_of_each_form(translate, rule, with_number, without_number):
    entries = (f'msgid "s{number}"\nmsgid_plural "p %d"\nmsgstr[0] ""\n' for number in (" %d", ""))
    result = translate("a.pot", catalog(header=rf"Plural-Forms: {rule}\n") + "\n".join(entries), Fake())
    forms = ["".join(text[0] for text in entry.msgstr_plural.values()) for entry in polib.pofile(result)]
    assert forms == [with_number, without_number]


def test_the_words_of_a_choice_stay_and_are_counted_as_left(translate, caplog):
    caplog.set_level("INFO")
    choices = ["{0,choice,0#no file|1<{0,number} files}", "{0,choice,0#-|0<{0,number}}"]
    result = translate("a.pot", catalog(*(f"found {each}" for each in choices), flag="java-format"))
    assert targets(result) == [f"FOUND {each}" for each in choices]
    assert len(translate.warnings) == 1 and "1 left untranslated" in caplog.text
