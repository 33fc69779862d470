from xml.etree import ElementTree

import pytest
from corpus_files import xliff
from fake_translators import Fake, Scripted

from keras_transformer import InputError, read_corpus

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
