import pytest
from corpus_files import public_data, tmx, tmx_unit, write

from keras_transformer.data.corpus import read_corpus
from keras_transformer.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(content, source=None, target=None):
        path = write(tmp_path, "a.tmx", content)
        return list(read_corpus(path, source_language=source, target_language=target))

    return read


def units(*languages):
    """Units whose text is their language code."""
    return [tmx_unit({code: code for code in codes.split()}) for codes in languages]


def test_languages_match_in_any_case_and_region(read):
    text = tmx(units("EN-us de", "de-AT en_GB fr", "en fr"))
    assert read(text, "English", "DE") == read(text, target="de") == [("EN-us", "de"), ("en_GB", "de-AT")]
    assert read(text, "fr-CA", "en-gb") == [("fr", "en_GB"), ("fr", "en")]
    with pytest.raises(InputError, match="Choose two with --source-language"):
        read(text)
    with pytest.raises(InputError, match="no text in 'ja'"):
        read(text, "en", "ja")


def test_two_regions_in_one_unit(read):
    text = tmx(units("en-GB en-US zh-CN zh-TW"), source="en-US")
    assert read(text, "en", "zh-tw") == [("en-US", "zh-TW")]
    assert read(text, "en-GB", "en-US") == [("en-GB", "en-US")]
    with pytest.raises(InputError, match=r"line 3: the unit has en-gb and en-us.*--target-language"):
        read(text.replace('srclang="en-US"', 'srclang="*all*"'), "zh-CN", "en")


def test_two_scripts_are_never_mixed(read):
    text = tmx(units("en zh-CN", "en zh-TW", "en zh-Hant-HK"))
    assert read(text, "en", "zh_TW") == [("en", "zh-TW")]
    assert read(text, "en", "Chinese (Traditional)") == [("en", "zh-TW"), ("en", "zh-Hant-HK")]
    with pytest.raises(InputError, match="Choose two"):
        read(text, "en", "zh")
    with pytest.raises(InputError, match="no text in 'zh-tw'"):
        read(tmx(units("en zh-CN")), "en", "zh_TW")


@pytest.mark.parametrize("header", ["en", "*all*"])
def test_a_unit_may_name_its_own_source(read, header):
    first, second = units("en de-AT de-DE", "en de-AT de-DE")
    stated = [first.replace("<tu>", '<tu srclang="de-DE">'), second.replace("<tu>", '<tu srclang="de-AT">')]
    assert read(tmx(stated, source=header)) == [("de-DE", "en"), ("de-AT", "en")]


def test_inline_codes_and_notes_are_not_text(read):
    marked = "A <bpt>&lt;a <sub>tip</sub>></bpt>big<ept>&lt;/a></ept> <hi>dog<ph>{1}</ph></hi> &amp; I"
    unit = tmx_unit({"en": marked, "de": "x"}).replace("<seg>", "<note>Check</note><seg>")
    assert read(tmx([unit])) == [("A big dog{1} & I", "x")]


def test_a_declared_encoding_is_used(read):
    text = tmx(
        [tmx_unit({"en": "big", "de": "groß"})], prologue='<?xml version="1.0" encoding="ISO-8859-1"?>'
    )
    assert read(text.encode("latin-1")) == [("big", "groß")]


def test_a_dtd_is_never_read(read, tmp_path):
    dtd = write(tmp_path, "tmx14.dtd", '<!ENTITY word "from the DTD">')
    prologue = f'<!DOCTYPE tmx SYSTEM "{dtd}">'
    assert read(tmx([tmx_unit({"en": "a&nbsp;b", "de": "x"})], prologue=prologue)) == [("a\xa0b", "x")]
    with pytest.raises(InputError, match="&word; is unknown"):
        read(tmx([tmx_unit({"en": "&word;", "de": "x"})], prologue=prologue))


def test_entity_declarations_are_refused(read):
    with pytest.raises(InputError, match="declares the entity 'a'"):
        read(tmx(units("en de"), prologue='<!DOCTYPE tmx [<!ENTITY a "b"><!ENTITY c "&a;&a;">]>'))


def test_a_cut_file_is_reported(read):
    with pytest.raises(InputError, match="line 4: this is not well-formed"):
        read(tmx(units("en de"))[:-10])


@pytest.mark.parametrize(
    ("name", "target", "count"),
    [("1A", None, 2), ("1C", "ja", 3), ("1D", None, 3), ("1F", None, 3), ("1K", "fr", 1), ("2A", None, 7)],
)
def test_compliance_kit(name, target, count):
    pairs = list(read_corpus(*public_data(f"tmx/ImportTest{name}.tmx"), target_language=target))
    assert len(pairs) == count
    assert not any("<b>" in text or "<img" in text for pair in pairs for text in pair)
    if name in ("1D", "1F"):  # One side has character references where the other has the characters.
        assert all(source == target for source, target in pairs)


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("<ph>&lt;br/&gt;</ph>", "one two"),
        (" <ph>&lt;BR></ph> ", "one two"),
        ("<ept>&lt;/p></ept><bpt>&lt;p class='a'></bpt>", "one two"),
        (r"<ph>\line </ph>", "one two"),
        ('<ph type="lb"/>', "one two"),
        ("<bpt>&lt;b></bpt>", "onetwo"),
    ],
)
def test_a_code_for_a_break_parts_words(read, code, text):
    assert read(tmx([tmx_unit({"en": f"one{code}two", "de": "x"})])) == [(text, "x")]
