import random
import re
from xml.etree import ElementTree

import pytest
from corpus_files import write, xliff
from fake_translators import Fake, Scripted, shout

from keras_transformer import InputError, read_corpus, translate_document

CODES = {
    "1.2": 'a <g id="1">b <x id="2"/></g> <ph id="3">{n}</ph> '
    '<bpt id="4">&lt;i></bpt>c<ept id="4">&lt;/i></ept> '
    '<mrk mtype="protected">kept</mrk> &amp; d',
    "2.0": 'a <pc id="1">b <ph id="2"/></pc> <sc id="3"/>c<ec startRef="3"/> '
    '<mrk id="4" translate="no">kept</mrk> '
    '<sm id="5" translate="no"/>too<em startRef="5"/> &amp; d',
}
every_version = pytest.mark.parametrize("version", CODES)


def sides(text, name):
    """Each source or target as another parser sees it."""
    return [
        [side.text, *((each.tag, each.attrib, each.text, each.tail) for each in side.iterfind(".//*"))]
        for side in ElementTree.fromstring(text).iterfind(f".//{{*}}{name}")
    ]


@every_version
def test_a_translator_that_returns_its_input_copies_the_source(translate, version):
    text = xliff([(CODES[version], None), ("<![CDATA[<b>x</b> < y]]>", "")], version)
    result = translate("a.xlf", text, Fake())
    assert sides(result, "target") == sides(result, "source") == sides(text, "source")


@every_version
def test_codes_stay_and_the_target_waits_for_review(translate, version):
    result = translate("a.xlf", xliff([(CODES[version], None), ("done", "fertig")], version))
    expected = CODES[version].replace("a <", "A <").replace(">b ", ">B ").replace(">c<", ">C<")[:-1] + "D"
    assert sides(result, "target") == sides(xliff([("", expected), ("", "fertig")], version), "target")
    assert result.count("needs-review") == 1
    assert list(read_corpus(translate.output)) == [("done", "fertig")]


@every_version
def test_a_unit_that_is_not_to_be_translated_gets_no_target(translate, version):
    text = xliff([("a", None), ("b", None)], version).replace('id="0"', 'id="0" translate="no"')
    assert sides(translate("a.xlf", text), "target") == [["B"]]


def test_codes_follow_their_words(translate):
    source = '<g id="0">a <g id="1">red</g> car <x id="2"/></g>'
    translator = Scripted({source: '<g id="0"><x id="2"/> auto <g id="1">rossa</g></g>'})
    result = translate("a.xlf", xliff([('a <g id="r">red</g> car <ph id="n">%s</ph>', None)]), translator)
    assert '><ph id="n">%s</ph> auto <g id="r">rossa</g></target>' in result


def test_other_xml_is_refused(translate):
    with pytest.raises(InputError, match="line 1: this is not XLIFF"):
        translate("a.xlf", "<tmx/>")
    with pytest.raises(InputError, match="declares the entity"):
        translate("a.xlf", xliff([("&e;", None)]).replace("<xliff", '<!DOCTYPE x [<!ENTITY e "a">]><xliff'))


def test_a_filled_unit_is_not_approved(translate):
    text = xliff([("a", ""), ("b", "B")]).replace("<trans-unit", '<trans-unit approved="yes"')
    units = ElementTree.fromstring(translate("a.xlf", text)).iterfind(".//{*}trans-unit")
    assert [unit.get("approved") for unit in units] == [None, "yes"]


def with_state(text, target, state):
    """The same file, with a state on the segment that has this target."""
    if 'version="1.2"' in text:
        return text.replace(f"<target>{target}<", f'<target state="{state}">{target}<')
    return re.sub(f"<segment>(?=<source>[^/]*/source><target>{target}<)", f'<segment state="{state}">', text)


def pairs(text):
    """The id, source and target of each unit."""
    units = (each for each in ElementTree.fromstring(text).iter() if each.tag.endswith("unit"))
    return [(unit.get("id"), unit.findtext(".//{*}source"), unit.findtext(".//{*}target")) for unit in units]


@pytest.fixture
def update(tmp_path):
    """Gives the updated file, after checking that a second run changes nothing and translates nothing."""

    def update(template, existing, **options):
        source, update.output = write(tmp_path, "a.xlf", template), write(tmp_path, "de.xlf", existing)
        update.warnings = translate_document(Fake(shout), source, update.output, **options)
        first, idle = update.output.read_text(), Fake()
        translate_document(idle, source, update.output, **options)
        assert (update.output.read_text(), idle.calls) == (first, [])
        return first

    return update


@pytest.mark.parametrize(
    ("version", "state"), [("1.2", "new"), ("1.2", "needs-translation"), ("2.0", "initial")]
)
def test_a_target_that_needs_translation_gets_it(translate, update, version, state):
    text = xliff([("a", "a"), ("b", "draft"), ("c", "c")], version)
    text = with_state(with_state(with_state(text, "a", state), "draft", state), "c", "final")
    result = translate("a.xlf", text)
    assert [target for *_, target in pairs(result)] == ["A", "B", "c"] and "draft" in result
    assert [target for *_, target in pairs(update(text, text))] == ["A", "draft", "c"]
    assert "a person may have typed" in update.warnings[0]


@every_version
def test_a_file_whose_languages_are_equal_is_a_template(update, version):
    result = update(xliff([("a", "a")], version).replace('"de"', '"en"'), "", target_language="fr")
    assert pairs(result) == [("0", "a", "A")] and '"fr"' in result


@every_version
def test_an_update_keeps_what_people_wrote(update, version):
    existing = with_state(
        xliff([("a", "ein"), ("b", ""), ("c", "zeh"), ("gone", "weg")], version), "ein", "final"
    )
    existing = existing.replace("<source>a", "<!-- Checked. --><source>a")
    result = update(xliff([("a", None), ("b", None), ("changed", None)], version), existing)
    assert pairs(result) == [
        ("0", "a", "ein"),
        ("1", "b", "B"),
        ("2", "changed", "CHANGED"),
        ("3", "gone", "weg"),
    ]
    assert all(kept in result for kept in ("<!-- Checked. -->", 'state="final"', "previous-version", "zeh"))


@every_version
@pytest.mark.parametrize("seed", range(5))
def test_translations_follow_their_sources_when_ids_shift(update, version, seed):
    generator = random.Random(seed)
    old, new = (generator.sample("abcdefghijkl", generator.randint(4, 9)) for _ in range(2))

    def grouped(units):
        group = f'<group id="g{generator.randrange(2)}">\\g<0></group>'
        return re.sub(r'<(\S*unit) id="[13]".*?</\1>', group, xliff(units, version))

    existing = grouped([(each, f"mine-{each}") for each in old])
    result = update(grouped([(each, None) for each in new]), existing)
    expected = {
        (str(id), each, f"mine-{each}" if each in old else each.upper()) for id, each in enumerate(new)
    }
    assert expected <= set(pairs(result)) and len({id for id, *_ in pairs(result)}) == len(pairs(result))
    assert all(f"mine-{each}" in result for each in old)


@pytest.mark.parametrize(
    ("existing", "message"),
    [
        ("<html/>", "not XLIFF"),
        (xliff([("a", "b")], "2.0"), "another version"),
        (xliff([("a", "b")]).replace('"de"', '"fr"'), "into 'fr', not 'de'"),
        (xliff([("a", "b")]).replace('"en"', '"fr"'), "translated from 'fr'"),
    ],
)
def test_an_output_that_cannot_be_merged_is_left_alone(update, existing, message):
    with pytest.raises(InputError, match=message):
        update(xliff([("a", None)]), existing)
    assert update.output.read_text() == existing


@every_version
def test_a_memory_matches_contexts_and_keeps_approval(translate, tmp_path, version):
    def named(units):
        return (
            xliff(units, version)
            .replace('unit id="0"', 'unit id="verb"')
            .replace('unit id="1"', 'unit id="noun"')
        )

    coded = CODES[version]
    memory = named([("Book", "Buchen"), ("Book", "Buch"), (coded, f"{coded}!")])
    memory = write(tmp_path, "memory.xlf", with_state(memory, "Buchen", "final"))
    result = translate("a.xlf", named([("Book", None), ("Book", None), (coded, None)]), memory=memory)
    assert sides(result, "target") == sides(memory.read_text(), "target")
    assert list(read_corpus(translate.output)) == [("Book", "Buchen")]


@pytest.mark.parametrize(
    ("version", "old", "new"),
    [
        ("1.2", "<target>B", '<target state="translated" state-qualifier="mt-suggestion">B'),
        ("1.2", "<target>B", '<target state-qualifier="leveraged-mt">B'),
        (
            "1.2",
            "B</target>",
            'B</target><seg-defs xmlns="sdl"><seg id="1" conf="Draft" origin="mt"/></seg-defs>',
        ),
        ("2.0", "<segment><source>b", '<segment state="translated" subState="tool:mt"><source>b'),
    ],
)
def test_a_machine_suggestion_is_no_pair(tmp_path, version, old, new):
    text = xliff([("a", "A"), ("b", "B")], version).replace(old, new)
    assert list(read_corpus(write(tmp_path, "a.xlf", text))) == [("a", "A")]
