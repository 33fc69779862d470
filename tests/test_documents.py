"""What all formats share: batches, memory, warnings, refusals, and the command."""

import io
import sys
from types import SimpleNamespace

import pytest
from corpus_files import write, xliff
from fake_translators import Fake, Scripted, shout

from keras_transformer import InputError, Translator, translate_document
from keras_transformer.formats.recognition import DOCUMENT_FORMATS
from keras_transformer.options.corpora import DocumentOptions
from keras_transformer.translator import Hypothesis
from keras_transformer_cli import main


class Model(Fake, Translator):
    """A `Translator` with no weights, whose task is German. It cuts the text "long"."""

    tokenizer = SimpleNamespace(prefix="b", task_prefixes=[("en", "fr", "a"), ("en", "de", "b")])

    def translate_nbest(self, texts, n, **options):
        return [[Hypothesis(self._translate(text), 0, text == "long")] for text in texts]


def test_an_object_needs_only_a_translate_method(translate):
    assert translate("a.md", "# a", SimpleNamespace(translate=lambda texts: ["b"])) == "# b"


def test_texts_are_batched_and_each_is_translated_once(translate):
    translator = Fake(shout)
    assert translate("a.md", "# a\n\nb\n\n- a\n- 12", translator, beam_size=2) == "# A\n\nB\n\n- A\n- 12"
    assert (translator.calls, translator.options) == ([["a", "b"]], {"beam_size": 2})


def test_a_warning_names_each_place_of_its_text(translate, caplog):
    translate("a.html", "<p>error 404</p>\n<p>fine</p>\n<p>\nerror 404</p>", Model())
    assert [warning.partition("a.html, ")[2] for warning in translate.warnings] == [
        f"line {line}: a number is missing." for line in (1, 4)
    ]
    assert caplog.messages == translate.warnings


def test_a_cut_translation_is_reported_with_its_line(translate):
    assert translate("a.md", "a\n\nlong", Model(shout)) == "A\n\nLONG"
    (warning,) = translate.warnings
    assert warning.endswith("line 3: a sentence or its translation was cut at a limit.")


@pytest.mark.parametrize(
    "translation",
    ["", '<g id="0">x</g>', '</g><g id="0"><g id="1">x</g>', '<g id="0"><g id="1">x</g><g id="1">x</g></g>'],
)
def test_a_broken_translation_is_not_written(translate, translation):
    page = "<p>a <b>b</b></p>"
    assert translate("a.html", page, Scripted({'<g id="0">a <g id="1">b</g></g>': translation})) == page
    assert "line 1: left untranslated" in translate.warnings[0]


def test_the_memory_comes_before_the_model(translate):
    memory = [
        ("a dog", "alt"),
        ("a dog", "<Hund>"),
        ("a <b>cat</b>", "<b>Katze</b> da"),
        ("a <i>b</i>", "lost"),
    ]
    translator = Fake(shout)
    result = translate("a.html", "<p>a\n dog<p>a <b>cat</b><p>a <i>b</i><p>a dogs", translator, memory=memory)
    assert result == "<p>&lt;Hund&gt;<p><b>Katze</b> da<p>A <i>B</i><p>A DOGS"
    assert len(translator.calls[0]) == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.docx", "a", r"an office document \(\.docx\)"),
        ("a.PDF", "a", "a PDF file"),
        ("a.json", "{}", "is JSON"),
        ("a.txt", "%PDF-1.7", "a PDF file"),
        ("a.md", b"a\n\xe4", "line 2: .*--encoding"),
        ("a.html", "<b>a " * 2000 + "</b>" * 2000, "too deeply"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(translate, name, content, message):
    with pytest.raises(InputError, match=message):
        translate(name, content)
    assert not translate.output.exists()


def test_a_match_in_the_memory_cannot_break_the_document(translate):
    assert translate("a.md", "<div>\na\n</div>", memory=[("a", "b\n\n# c")]) == "<div>\nb # c\n</div>"
    assert ">b c</target>" in translate("a.xlf", xliff([("a", None)]), memory=[("a", "b\vc")])


def test_the_format_and_the_encoding_can_be_named(translate):
    assert translate("a.json", "`a` b ä".encode("cp1252"), format="markdown", encoding="cp1252") == "`a` B ä"
    assert set(DocumentOptions.declared()["format"].choices) == set(DOCUMENT_FORMATS)


def test_the_task_prefix_gives_the_language(translate):
    translator = Model()
    assert translate("a.html", '<html lang="en">', translator) == '<html lang="de">'
    with pytest.raises(InputError, match="the model's prefix asks for 'de'"):
        translate("a.html", "a", translator, target_language="fr")


def test_a_failure_leaves_the_output_as_it_was(tmp_path):
    path = write(tmp_path, "a.md", "a")
    with pytest.raises(KeyError):
        translate_document(Scripted({}), path, path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "a")


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Translator, "load", lambda *_, **__: Model(shout))
    write(tmp_path, "a.md", "# a\r\n\r\nerror 404\r\n")
    write(tmp_path, "memory.tsv", "de\ten\nein\ta\n")

    def run(flags):
        return main(["translate", "MODEL", *flags.split()]), *capsys.readouterr()

    status, _, messages = run("--input a.md --output b.md --memory memory.tsv")
    assert (status, (tmp_path / "b.md").read_bytes()) == (0, b"# ein\r\n\r\nERROR 404\r\n")
    assert "a.md, line 3: a number is missing." in messages
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"<p>a</p>")))
    assert run("--format html")[:2] == (0, "<p>A</p>")
    for flags, message in [
        ("--input a.md --json", "for lines of text"),
        ("--input a.md --output b.po", "keeps its format"),
        ("--input a.docx", "an office document"),
        ("--input absent.md", "does not exist"),
        ("--input a.md --memory absent.tmx", "does not exist"),
    ]:
        status, _, messages = run(flags)
        assert status == 2 and message in messages
