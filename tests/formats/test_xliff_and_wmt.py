from xml.etree import ElementTree

import pytest
from corpus_files import public_data, tmx, tmx_unit, write, xliff

from keras_transformer import InputError, read_corpus


@pytest.fixture
def read(tmp_path):
    return lambda text, **options: list(read_corpus(write(tmp_path, "a.xml", text), **options))


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("<ph>{name}</ph>", "{name}"),
        ("<ph>%1$s</ph>", "%1$s"),
        ("<ph>{name}&lt;br/></ph>again", "{name} again"),
        ('<x id="1" equiv-text="{{ name }}"/>', "{{ name }}"),
        ('<g id="1">dear</g>', "dear"),
        ("<bpt>&lt;b></bpt>you<ept>&lt;/b></ept>", "you"),
        ("<ph>&lt;img src='a'/></ph>all", "all"),
    ],
)
def test_a_code_for_content_is_kept_and_one_for_formatting_is_not(read, code, text):
    source = f"Hello {code}, click"
    expected = [(f"Hello {text}, click", "x")]
    assert read(xliff([(source, "x")])) == read(tmx([tmx_unit({"en": source, "de": "x"})])) == expected


def test_version_2_keeps_the_content_of_a_code_apart(read, caplog):
    text = xliff([('Hi <ph id="1" dataRef="d"/><ph id="2"/>!', "x")], "2.0")
    data = '<originalData><data id="d">{name}</data></originalData>'
    assert read(text.replace("<segment>", f"{data}<segment>")) == [("Hi {name}!", "x")]
    assert "do not say what they stand for" in caplog.text


def test_only_checked_targets_are_pairs(read, caplog):
    text = xliff([("a", "A"), ("b", "B"), ("c", "C"), ("d", None)])
    text = text.replace("<target>B", '<target state="needs-review-translation">B')
    text = text.replace('id="2"', 'id="2" translate="no"')
    text = text.replace("<source>d</source>", "<source>d</source><alt-trans><target>D</target></alt-trans>")
    assert read(text) == [("a", "A")]
    assert "needing review are left out" in caplog.text


def test_wmt_pairs_segments_by_id_and_leaves_systems_out(read, caplog):
    text = """<dataset><doc><src lang="en"><p><seg id="1">a</seg><seg id="2">b</seg></p></src>
        <hyp lang="de"><p><seg id="2">wrong</seg></p></hyp><ref lang="de"><p><seg id="2">B</seg></p></ref>
        <ref lang="de"><p><seg id="2">other</seg></p></ref></doc></dataset>"""
    assert read(text) == [("b", "B")]
    assert "several references" in caplog.text


def test_two_wmt_files_are_sides_only_if_each_has_one(tmp_path):
    source, reference = '<src lang="en"><seg>a</seg></src>', '<ref lang="de"><seg>A</seg></ref>'
    paths = [
        write(tmp_path, f"{number}.xml", f"<dataset><doc>{sides}</doc></dataset>")
        for number, sides in enumerate([source, reference, source + reference])
    ]
    assert list(read_corpus(*paths[:2])) == [("a", "A")]
    with pytest.raises(InputError, match="holds both languages, so give it alone"):
        read_corpus(paths[0], paths[2])


def test_the_wmt21_sample_against_another_parser():
    (path,) = public_data("wmt21/sample-src-ref.xml")
    root = ElementTree.parse(path)
    sides = [
        [segment.text.strip() for segment in root.iterfind(f".//doc[ref]/{side}//seg")]
        for side in ("src", "ref")
    ]
    assert list(read_corpus(path)) == list(zip(*sides, strict=True))


@pytest.mark.parametrize("value", ['"inner"', 'SYSTEM "secret.txt"'])
def test_entities_are_neither_expanded_nor_fetched(read, tmp_path, monkeypatch, value):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, "secret.txt", "secret")
    with pytest.raises(InputError, match="declares the entity 'e'"):
        read(xliff([("&e;", "x")]).replace("<xliff", f"<!DOCTYPE xliff [<!ENTITY e {value}>]><xliff"))


def test_a_segment_in_its_initial_state_is_no_pair(read):
    text = xliff([("copy", "copy"), ("a", "A")], "2.0").replace("<segment>", '<segment state="initial">', 1)
    assert read(text) == [("a", "A")]


def test_an_undeclared_entity_is_named(read):
    with pytest.raises(InputError, match=r"line 4: .*Entity 'nbsp' not defined"):
        read(xliff([("a", "A"), ("b&nbsp;c", "B")]))
