"""Ordinary files that could be misread without a word. Each gives the right pairs, or a message."""

import csv
import io
import random

import pytest
from corpus_files import PAIRS, as_json_lines, as_tsv, public_data, write

from keras_transformer import InputError, read_corpus
from keras_transformer.formats.languages import language_tag


@pytest.fixture
def read(tmp_path):
    return lambda name, text, **options: list(read_corpus(write(tmp_path, name, text), **options))


def written_by_csv(pairs, **options):
    text = io.StringIO()
    csv.writer(text, delimiter="\t", **options).writerows(pairs)
    return text.getvalue()


@pytest.mark.parametrize("seed", range(30))
def test_what_a_csv_writer_saved_with_tabs_comes_back(read, seed):
    generator = random.Random(seed)
    words = ["dog", "cat,", '"', '"so"', "5'", ";", "\t", "Hund.", "\nand"]

    def sentence():
        return " ".join([generator.choice('A"'), *generator.choices(words, k=generator.randint(1, 5))]) + "."

    pairs = [(sentence(), sentence()) for _ in range(40)]
    text = written_by_csv(pairs, quoting=generator.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    assert read("a.tsv", text.encode(generator.choice(["utf-8", "utf-16"]))) == pairs


def test_newstest2014_survives_with_and_without_quoting(read):
    pairs = list(read_corpus(*public_data("wmt14/newstest2014.en", "wmt14/newstest2014.de")))
    assert read("quoted.tsv", written_by_csv(pairs)) == read("bare.tsv", as_tsv(pairs)) == pairs


def test_quoted_speech_in_an_ordinary_file_stays_text(read, caplog):
    pairs = [*PAIRS, *[('"Yes, sir."', '"Ja, mein Herr."')] * 6]
    assert read("a.tsv", as_tsv(pairs)) == pairs
    assert "line 4: quotation marks around a cell are read as text" in caplog.text
    assert read("a.tsv", as_tsv(pairs), format="csv")[-1] == ("Yes, sir.", "Ja, mein Herr.")


def test_quotes_around_every_cell_are_read_as_quoting_with_a_notice(read, caplog):
    text = written_by_csv(PAIRS, quoting=csv.QUOTE_ALL)
    assert read("a.tsv", text) == PAIRS
    assert "--corpus-format tsv" in caplog.text
    assert read("a.tsv", text, format="tsv")[-1] == ('"Thanks."', '"Danke."')


def test_a_tab_at_the_end_of_each_row_hides_no_quoting(read):
    pairs = [('A "b"', 'C "d"'), ("Dear Sir,\nthanks.", "Mein Herr,\ndanke.")]
    assert read("a.tsv", written_by_csv((*pair, "") for pair in pairs)) == pairs


def test_a_first_record_that_lacks_a_key_does_not_set_the_direction(read):
    assert read("a.jsonl", as_json_lines([{"de": "x"}, {"en": "a", "de": "b"}])) == [("a", "b")]


def test_one_file_for_both_sides(tmp_path, caplog):
    path = write(tmp_path, "a.en", "One\nTwo\n")
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(InputError, match="given for both sides"):
        read_corpus(path, tmp_path / "link")
    read_corpus(path, write(tmp_path, "copy.en", "One\nTwo\n"))
    assert "hold the same text" in caplog.text


def test_subtitles_are_paired_by_their_cues(tmp_path):
    cues = "1\n00:00:01,000 --> 00:00:03,000\n{}\n\n2\n00:00:{},000 --> 00:00:{},000\n{}\n"
    source = write(tmp_path, "en.srt", cues.format("<i>A dog\nruns.</i>", 14, 15, "7"))
    target = write(tmp_path, "de.txt", cues.format("Ein Hund rennt.", 14, 16, "Sieben"))
    assert list(read_corpus(source, target)) == [("A dog runs.", "Ein Hund rennt."), ("7", "Sieben")]
    target.write_text(cues.format("Ein Hund rennt.", 20, 21, "Acht"))
    with pytest.raises(InputError, match=r"line 7 and at .*line 6 are shown at different times"):
        read_corpus(source, target)


def test_stray_quotes_do_not_merge_rows(read):
    text = 'en,de\n"Hello,Hallo\nA dog.,Ein Hund.\nA 5",Eine 5\n'
    with pytest.raises(InputError, match=r"line 2: .* up to line 4.*--corpus-format csv"):
        read("a.csv", text)
    assert len(read("a.csv", text, format="csv")) == 1
    assert read("a.csv", 'en,de\n"Hi, Tom,\nbye, Tom",Tschüss\n') == [("Hi, Tom,\nbye, Tom", "Tschüss")]


@pytest.mark.parametrize("before", [3, 300])
@pytest.mark.parametrize("keys", [("en", "de"), ("src", "tgt"), ("source", "translation")])
def test_keys_that_change_half_way(read, before, keys):
    records = [{"source": "a", "target": "b"}] * before + [dict(zip(keys, "cd", strict=True))] * 3
    with pytest.raises(InputError, match="--columns"):
        read("a.jsonl", as_json_lines(records))


@pytest.mark.parametrize("second", [("de", "en"), ("German", "English")])
def test_rows_follow_a_second_header(read, caplog, second):
    assert (
        read("a.tsv", as_tsv([("en", "de"), PAIRS[0], second, *(pair[::-1] for pair in PAIRS[1:])])) == PAIRS
    )
    assert "line 3 is a second header" in caplog.text


def test_domain_names_are_not_the_text(read):
    text = as_tsv(("news.example.org", "example.org", "0.7", *pair) for pair in PAIRS)
    with pytest.raises(InputError, match=r"not sentences.*--columns"):
        read("a.tsv", text)
    assert read("a.tsv", text, columns=(4, 5)) == PAIRS


def test_words_that_are_language_codes_get_a_notice(read, caplog):
    assert read("a.tsv", as_tsv([("It", "Es"), *PAIRS])) == [("It", "Es"), *PAIRS]
    assert "line 1 is read as a pair" in caplog.text
    assert read("b.tsv", as_tsv([("it", "es"), *PAIRS])) == PAIRS
    assert "line 1 is read as a header" in caplog.text


@pytest.mark.parametrize(
    "names",
    [
        "de deu ger German Deutsch allemand 德语",
        "zh cmn Mandarin 中文",
        "no nb nob norsk",
        "fil tl tgl Tagalog",
    ],
)
def test_the_codes_and_names_of_a_language(names):
    assert set(map(language_tag, names.split())) == {names.split()[0]}


def test_usual_names_of_other_columns_are_no_languages():
    assert not any(map(language_tag, ["src", "tgt", "ts", "os", "key", "url", "ref", "Germany", "in"]))


def test_stray_quotes_in_a_table_with_spaces_after_its_commas(read):
    with pytest.raises(InputError, match=r"line 2: .* up to line 4"):
        read("a.csv", 'en, de\n"Hello, Hallo\nA dog., Ein Hund.\nA 5", Eine 5\nEnd., Ende.\n')


@pytest.mark.parametrize("key", ["fr", "note"])
def test_records_that_lack_a_side_and_have_another_key_get_a_notice(read, caplog, key):
    text = as_json_lines([{"en": "a", "de": "b"}] * 200 + [{"en": "c", key: "d"}])
    assert read("a.jsonl", text) == [("a", "b")] * 200
    assert f"records that lack 'de' and have '{key}' are left out" in caplog.text


def test_languages_that_were_not_asked_for_need_no_notice(read, caplog):
    text = as_json_lines([{"en": "a", "de": "b"}, {"en": "c", "fr": "d"}])
    assert read("a.jsonl", text, source_language="en", target_language="de") == [("a", "b")]
    assert not caplog.text
