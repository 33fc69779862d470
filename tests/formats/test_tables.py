import pytest
from corpus_files import PAIRS, as_csv, as_tsv, write

from keras_transformer.data.corpus import read_corpus
from keras_transformer.errors import InputError

SWAPPED = [(target, source) for source, target in PAIRS]


@pytest.fixture(params=["\t", ",", ";"])
def read_rows(request, tmp_path):
    def read(rows, **options):
        if request.param == "\t":
            return list(read_corpus(write(tmp_path, "a.tsv", as_tsv(rows)), **options))
        return list(read_corpus(write(tmp_path, "a.csv", as_csv(rows, request.param)), **options))

    return read


@pytest.mark.parametrize(
    "top",
    [
        [],
        [("source", "target")],
        [("SOURCE ", " Target")],
        [("source_text", "Target Text")],
        [("EN", "de-DE")],
        [("eng_Latn", "deu_Latn")],
        [("English (US)", "Deutsch")],
        [("text_en", "text_de")],
        [("en", "id")],
        [("My phrases, 2024",), ("en", "de")],
        [("My phrases", ""), ("", ""), ("en", "de")],
        [("Exported by", "Ann"), (), ("en", "de")],
        [("English", "Translation")],
        [("Original", "German")],
    ],
)
def test_titles_and_headers_are_not_pairs(read_rows, top):
    assert read_rows([*top, *PAIRS]) == PAIRS


@pytest.mark.parametrize("rows", [[("German", "Deutsch")], [("No", "No")], [("dog", "Hund"), ("it", "es")]])
def test_pairs_that_resemble_a_header_are_kept(read_rows, rows):
    assert read_rows([*rows, *PAIRS]) == [*rows, *PAIRS]


def test_empty_rows_and_repeated_headers_are_skipped(read_rows):
    assert read_rows([("en", "de"), PAIRS[0], (), ("", ""), ("en", "de"), *PAIRS[1:], ("", "")]) == PAIRS


@pytest.mark.parametrize(
    "header", [("id", "target", "source"), ("", "tgt", "src"), ("source_id", "translation", "original")]
)
def test_roles_choose_columns_in_any_order(read_rows, header):
    assert read_rows([header, *(("7", *pair) for pair in SWAPPED)]) == PAIRS


def test_a_row_number_and_a_provenance_are_not_chosen(read_rows):
    assert read_rows([("id", "en", "de", "source"), *(("7", *pair, "web") for pair in PAIRS)]) == PAIRS


def test_languages_choose_columns(read_rows):
    rows = [("French", "German", "English"), *(("Oui.", *pair) for pair in SWAPPED)]
    assert read_rows(rows, source_language="en", target_language="DEU") == PAIRS
    with pytest.raises(InputError, match=r"line 1 has these languages: .*--source-language"):
        read_rows(rows)
    with pytest.raises(InputError, match="no text in 'ja' for --target-language"):
        read_rows(rows, source_language="en", target_language="ja")


def test_a_language_outside_the_table_can_be_named(read_rows):
    assert read_rows([("tlh", "en"), *SWAPPED], target_language="TLH") == PAIRS


def test_columns_by_name_or_number(read_rows):
    rows = [("7", *pair) for pair in SWAPPED]
    assert read_rows([("n", "b", "a"), *rows], columns=("A", "b")) == PAIRS
    assert read_rows([("n", "de", "en"), *rows], columns=(3, 2)) == PAIRS
    assert read_rows(rows, columns=("3", "2")) == PAIRS
    for columns, message in [(None, "not sentences.*--columns"), ((1, 4), "asks for 4"), ((2, 2), "twice")]:
        with pytest.raises(InputError, match=message):
            read_rows(rows, columns=columns)


def test_columns_of_language_codes_are_not_a_header(read_rows):
    rows = [("en", "de", *pair) for pair in PAIRS]
    assert read_rows(rows, columns=(3, 4)) == PAIRS
    with pytest.raises(InputError, match="--columns"):
        read_rows(rows)


def test_a_separator_inside_a_sentence_is_reported(read_rows):
    rows = [*PAIRS, ("Yes", "please.", "Ja, bitte.")]
    with pytest.raises(InputError, match=r"line 4: the row has 3 columns .*--columns 1,2"):
        read_rows(rows)
    assert read_rows(rows, columns=(1, 2))[-1] == ("Yes", "please.")


@pytest.mark.parametrize(
    ("name", "text", "pairs"),
    [
        ("a.csv", "Yes, sir;Jawohl\nNo, sir;Nein\n", [("Yes, sir", "Jawohl"), ("No, sir", "Nein")]),
        ("a.csv", "Go; run,Lauf\nSit; stay,Sitz\n", [("Go; run", "Lauf"), ("Sit; stay", "Sitz")]),
        ("a.csv", 'sep=;\nen;de;\n"a\n\nb"; "c;" \n', [("a\n\nb", "c;")]),
        ("a.csv", 'Hello;"你好,世界"\n', [("Hello", "你好,世界")]),
        ("a.csv", "source;target\n你好,世界;Hello\n", [("你好,世界", "Hello")]),
        ("a.csv", "a\rb,c\n", [("a\rb", "c")]),
        ("a.txt", "en;de\na, b;c\n", [("a, b", "c")]),
        ("a.tsv", '"en"\t"de"\n"a ""b"""\t"c"\n', [('a "b"', "c")]),
    ],
)
def test_csv_dialects(tmp_path, name, text, pairs):
    assert list(read_corpus(write(tmp_path, name, text))) == pairs


def test_an_unclosed_quote_does_not_swallow_rows(tmp_path):
    with pytest.raises(InputError, match="line 3: a quoted cell is not closed"):
        list(read_corpus(write(tmp_path, "a.csv", 'en,de\na,b\n"c,d\ne,f\n')))


def numbered(header, pattern="{}"):
    return [header, *((pattern.format(number), *pair) for number, pair in enumerate(PAIRS))]


@pytest.mark.parametrize("pattern", ["{}", "-{}.24", "s{}", "doc_3:{}", "5f{}c-a1"])
def test_numbers_and_ids_are_never_a_side_unless_chosen(read_rows, pattern):
    for name in ("id", "No"):
        assert read_rows(numbered((name, "English", "Translation"), pattern)) == PAIRS
        rows = numbered((name, "English", "Twi"), pattern)
        assert read_rows(rows, target_language="Twi") == PAIRS
        for options in ({}, {"source_language": "en"}):
            with pytest.raises(InputError, match=r"only numbers or ids.*--columns"):
                read_rows(rows, **options)
    for width in (2, 3):
        with pytest.raises(InputError, match=r"column 1 .*not sentences.*--columns"):
            read_rows([row[:width] for row in rows[1:]])
    assert read_rows(rows, columns=(1, 2))[0] == (pattern.format(0), PAIRS[0][0])


def test_keys_without_digits_are_not_indonesian(read_rows):
    assert read_rows(numbered(("id", "English", "Translation"), "greeting")) == PAIRS


def test_one_language_and_one_role(read_rows):
    rows = [("Translation", "English"), *SWAPPED]
    assert read_rows(rows) == read_rows(rows, target_language="de") == PAIRS
    assert read_rows(rows, source_language="de", target_language="en-GB") == SWAPPED
    with pytest.raises(InputError, match="--columns"):
        read_rows(rows, source_language="fr", target_language="de")


@pytest.mark.parametrize(
    "header",
    [
        ("English", "German", "Source", "Reference"),
        ("English", "Twi", "Source", "Reference"),
        ("English", "Twi", "Source", "Note"),
    ],
)
def test_citations_are_not_taken_for_the_sides(read_rows, header):
    rows = [header, *((*pair, "web", "A book") for pair in PAIRS)]
    with pytest.raises(InputError, match="--columns"):
        read_rows(rows)
    assert read_rows(rows, target_language=header[1]) == PAIRS


@pytest.mark.parametrize("row", [("Translation", "Original"), ("English", "Deutsch")])
@pytest.mark.parametrize("position", [1, 2, 4])
def test_a_row_below_pairs_is_a_pair(read_rows, caplog, row, position):
    rows = [("Open", "Öffnen"), ("Save", "Speichern"), *PAIRS]
    rows.insert(position, row)
    assert read_rows(rows) == rows
    assert caplog.text.count(f"line {position + 1} is read as a pair") == 1
    assert read_rows([cells for pair in rows for cells in (pair, ())]) == rows
    assert read_rows(rows, columns=row) == rows[position + 1 :]


def test_a_tie_between_separators_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 1: cannot tell whether ',' or ';' .*header"):
        read_corpus(write(tmp_path, "a.csv", "你好,世界;Hello\n"))
