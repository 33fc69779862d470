"""What all formats share: batches, memory, warnings, refusals, and the command."""

import gzip
import io
import subprocess
import sys
from types import SimpleNamespace

import pytest
from corpus_files import write, xliff
from fake_translators import Fake, Scripted, shout

from keras_transformer import InputError, Translator, files, translate_document
from keras_transformer.formats.outputs import RECORD_NAME
from keras_transformer.formats.recognition import DOCUMENT_FORMATS
from keras_transformer.options.corpora import DocumentOptions
from keras_transformer.options.search import SearchOptions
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
        ("a.docx", "a", "Okapi"),
        ("a.PDF", "a", r"\.pdf is no document's suffix"),
        ("a.json", "{}", "json2po"),
        ("a.ts", "a", "ts2po"),
        ("a.rc", "a", "rc2po"),
        ("a.dtd", "a", "dtd2po"),
        ("a.pl", "a", "xgettext.*--format text"),
        ("a.unheard-of", "a", "--format text"),
        (".env", "a", "--format text"),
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


@pytest.mark.parametrize(
    "name", ["a", "a.txt", "a.TXT", "book.en", "book.pt-BR", "train.src", "news.cs-en.cs"]
)
def test_these_names_are_plain_text(translate, name):
    assert translate(name, "a\n") == "A\n"


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != RECORD_NAME)
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_a_folder_gives_the_same_tree_and_goes_on_past_a_failure(tmp_path, monkeypatch, capsys):
    translated = {"a.md": "# a", "z/deep/b.html": "<p>b</p>", "z/c.txt": "c"}
    copied = dict.fromkeys(["z/style.css", "Makefile", "requirements.txt", ".github/issue.md"], "x")
    for name, text in {**translated, **copied, "broken.po": "msgid", ".git/HEAD": "x"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "loop").symlink_to(tmp_path)
    loads = []
    monkeypatch.setattr(Translator, "load", lambda *_, **__: loads.append(1) or Model(shout))
    command = ["translate", "MODEL", "--input", str(tmp_path), "--output", str(tmp_path / "de")]
    assert (main(command), len(loads)) == (2, 1)
    expected = copied | {"a.md": "# A", "z/deep/b.html": "<p>B</p>", "z/c.txt": "C"}
    assert tree(tmp_path / "de") == expected
    messages = capsys.readouterr().err
    assert "broken.po, line 1" in messages and "Files: 3 translated, 4 copied, 1 failed." in messages

    (tmp_path / "broken.po").unlink()
    (tmp_path / "de/z/style.css").write_text("by hand")
    link, edited = translate_document(Fake(shout), tmp_path, tmp_path / "de")
    assert "loop is left out" in link and "style.css stays" in edited
    assert tree(tmp_path / "de") == expected | {"z/style.css": "by hand"}
    with pytest.raises(InputError, match="would be overwritten"):
        translate_document(Fake(), tmp_path / "z", tmp_path)


PAGES = ["a.md", "b.txt", "guide/c.html"]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The folder `en`, translated into `de`. Returns a function that changes every source."""

    def change_sources(text):
        for name in [*PAGES, "logo.svg"]:
            (tmp_path / "en" / name).write_text(f"{text}\n")

    monkeypatch.chdir(tmp_path)
    (model := Model(shout)).options = SearchOptions()
    monkeypatch.setattr(Translator, "load", lambda *_, **__: model)
    (tmp_path / "en/guide").mkdir(parents=True)
    change_sources("old")
    translate_document(Fake(shout), "en", "de")
    return change_sources


NEW = dict.fromkeys(PAGES, "NEW\n") | {"logo.svg": "new\n"}


@pytest.mark.parametrize("name", NEW)
def test_a_rerun_updates_all_but_what_a_person_wrote(site, tmp_path, capsys, name):
    (tmp_path / "de" / name).write_text("corrected")
    write(tmp_path / "de", "own.md", "theirs")
    write(tmp_path / "en", "own.md", "ours")
    site("new")
    for _ in range(2):
        assert main(["translate", "MODEL", "--input", "en", "--output", "de"]) == 0
        assert tree(tmp_path / "de") == NEW | {name: "corrected", "own.md": "theirs"}
        lines = capsys.readouterr().err.splitlines()
        assert {line.split()[0] for line in lines[-2:]} == {f"de/{name}", "de/own.md"}
    (tmp_path / "de" / name).unlink()
    translate_document(Fake(shout), "en", "de")
    assert tree(tmp_path / "de") == NEW | {"own.md": "theirs"}


def test_a_second_run_touches_no_file(site, tmp_path):
    def run():
        for output in ("en/fr", "en/it"):
            assert translate_document(Fake(shout), "en", output) == []
        stats = {path: path.stat() for path in tmp_path.rglob("*") if path.is_file()}
        return {path: (stat.st_ino, stat.st_mtime_ns) for path, stat in stats.items()}

    write(tmp_path / "en", "d.md.gz", gzip.compress(b"d"))
    write(tmp_path / "en", "e.po", 'msgid "e"\nmsgstr ""\n')
    assert run() == run()


def test_a_checkout_with_other_line_ends_is_no_edit(site, tmp_path):
    git = "git -c user.name=a -c user.email=a@example.org -c commit.gpgsign=false"
    script = f"git init -q de && cd de && git add . && {git} commit -qm a"
    subprocess.run(f"{script} && git clone -qc core.autocrlf=true . ../clone", shell=True, check=True)
    assert (tmp_path / "clone/a.md").read_bytes() == b"OLD\r\n"
    site("new")
    assert translate_document(Fake(shout), "en", "clone") == []
    assert {name: (tmp_path / "clone" / name).read_text() for name in NEW} == NEW


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_run_that_stops_at_a_rename_can_be_repeated(site, tmp_path, monkeypatch, is_renamed):
    def stop(temporary, path, undo):
        if is_renamed:
            temporary.replace(path)
        raise KeyboardInterrupt

    site("between")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "_replace", stop)
        translate_document(Fake(shout), "en", "de")
    with (tmp_path / "de" / RECORD_NAME).open("a") as record:
        record.write('\n["b.txt", "12')
    site("new")
    assert translate_document(Fake(shout), "en", "de") == []
    assert tree(tmp_path / "de") == NEW
    assert len((tmp_path / "de" / RECORD_NAME).read_text().splitlines()) == 1 + len(NEW)


def test_an_edit_during_the_run_stays(site, tmp_path):
    translate_document(Fake(lambda _: str(write(tmp_path / "de", "a.md", "corrected"))), "en", "de")
    assert (tmp_path / "de/a.md").read_text() == "corrected"


@pytest.mark.parametrize("name", PAGES)
def test_an_edit_stays_while_its_file_alone_is_translated(site, tmp_path, monkeypatch, name):
    page = tmp_path / "de" / name
    (model := Model(lambda _: str(page.write_text("corrected")))).options = SearchOptions()
    monkeypatch.setattr(Translator, "load", lambda *_, **__: model)
    assert main(["translate", "MODEL", "--input", f"en/{name}", "--output", f"de/{name}"]) == 2
    assert page.read_text() == "corrected"
    page.write_text("OLD\n")
    with pytest.raises(InputError, match="was edited"):
        translate_document(model, f"en/{name}", page)
    assert page.read_text() == "corrected"


def test_a_rerun_follows_renamed_folders_and_sources(site, tmp_path):
    write(tmp_path / "de", "b.txt", "corrected")
    site("new")
    (tmp_path / "en/b.txt").rename(tmp_path / "en/d.txt")
    (tmp_path / "de").rename(tmp_path / "moved")
    assert translate_document(Fake(shout), "en", "moved", target_language="fr") == []
    assert tree(tmp_path / "moved") == NEW | {"b.txt": "corrected", "d.txt": "NEW\n"}


def test_without_a_sound_record_nothing_is_replaced(site, tmp_path):
    before = tree(tmp_path / "de")
    site("new")
    write(tmp_path / "de", RECORD_NAME, b"<<<<<<< HEAD\n\xff\n")
    assert len(translate_document(Fake(shout), "en", "de")) == len(before)
    write(tmp_path / "de", RECORD_NAME, '{"version": 2}')
    with pytest.raises(InputError, match="has version 2"):
        translate_document(Fake(shout), "en", "de")
    assert tree(tmp_path / "de") == before


@pytest.mark.parametrize("part", ["a.md", "b.txt", "guide"])
def test_a_part_of_a_translated_folder_follows_its_record(site, tmp_path, part):
    command = ["translate", "MODEL", "--input", f"en/{part}", "--output", f"de/{part}"]
    page = tmp_path / "de" / next(name for name in PAGES if name.startswith(part))
    site("between")
    assert (main(command), page.read_text()) == (0, "BETWEEN\n")
    site("new")
    assert translate_document(Fake(shout), "en", "de") == []
    page.write_text("corrected")
    assert (main(command), page.read_text()) == (0 if part == "guide" else 2, "corrected")


def test_any_other_named_output_is_replaced(tmp_path):
    paths = [write(tmp_path, "a.de.md", "old"), write(tmp_path, "a.md", "a")]
    translate_document(Fake(shout), paths[1], paths[0])
    assert (paths[0].read_text(), sorted(tmp_path.iterdir())) == ("A", paths)


def test_a_catalog_that_is_edited_meanwhile_is_not_replaced(tmp_path):
    source, output = write(tmp_path, "a.pot", 'msgid "a"\nmsgstr ""\n'), tmp_path / "de.po"
    with pytest.raises(InputError, match="was changed during"):
        translate_document(Fake(lambda _: str(output.write_text("# Mine."))), source, output)
    assert output.read_text() == "# Mine."


@pytest.mark.parametrize(
    "flags", ["", "--input a.txt", "--input a.pot --format text", "--input a.pot --format markdown"]
)
def test_nothing_but_its_update_replaces_a_catalog(tmp_path, monkeypatch, capsys, flags):
    monkeypatch.chdir(tmp_path)
    for name in ("a.txt", "a.pot", "de.po"):
        write(tmp_path, name, "# Mine.")
    assert main(["translate", "MODEL", *flags.split(), "--output", "de.po"]) == 2
    assert "would lose its translations" in capsys.readouterr().err
    assert (tmp_path / "de.po").read_text() == "# Mine."


def test_a_copy_has_the_mode_of_its_original(tmp_path):
    write(tmp_path, "deploy.sh", "a").chmod(0o700)
    translate_document(Fake(), tmp_path, tmp_path / "de")
    assert (tmp_path / "de/deploy.sh").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("text", "expected"), [("a\rb\r", "A\rB\r"), ("a\rb\nc\n", "A\nB\nC\n"), ("a\r\r\nb", "A\r\nB")]
)
def test_a_stray_carriage_return_does_not_choose_the_line_ends(translate, text, expected):
    assert translate("a.txt", text) == expected


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Translator, "load", lambda *_, **__: Model(shout))
    write(tmp_path, "a.md", "# a\r\n\r\nerror 404\r\n")
    write(tmp_path, "memory.tsv", "de\ten\nein\ta\n")

    def run(flags):
        return main(["translate", "MODEL", *flags.split()]), *capsys.readouterr()

    status, _, messages = run("--input a.md --output b.md --memory memory.tsv")
    assert (status, (tmp_path / "b.md").read_bytes()) == (0, b"# ein\r\n\r\nERROR 404\r\n")
    assert messages.splitlines() == [
        "a.md, line 3: a number is missing.",
        "Passages: 1 translated, 1 reused from the memory, 0 left untranslated.",
        "The result is in b.md.",
        "The warnings above begin at a.md, line 3.",
    ]
    write(tmp_path, "a.txt", "\ufeffa\r\nb\r\n")
    assert run("--input a.txt --format text --memory memory.tsv")[1] == "\ufeffein\r\nB\r\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"<p>a</p>")))
    assert run("--format html")[:2] == (0, "<p>A</p>")
    for flags, message in [
        ("--input a.md --json", "for lines of text"),
        ("--input a.md --output b.po", "keeps its format"),
        ("--input a.docx", "Okapi"),
        ("--input absent.md", "does not exist"),
        ("--input a.md --memory absent.tmx", "does not exist"),
    ]:
        status, _, messages = run(flags)
        assert status == 2 and message in messages
