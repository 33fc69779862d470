import random
import re

import pytest
from fake_translators import Fake, Scripted

from keras_transformer import InputError

SRT = """1
00:00:01,000 --> 00:00:03,000 X1:40
{\\an8}<i>a man in a red</i>
<i>shirt rides a bike.</i>

2
00:00:04,000 --> 00:00:05,000
- yes.
- <font color="red">no</font>, 3 < 4
""".replace("\n", "\r\n")
VTT = """WEBVTT - a title

NOTE a note

STYLE
::cue { color: red }

intro
00:01.000 --> 00:02.000 align:start
<v Tom>i see a <c.red>big
dog</c> &amp; a cat
<v Ann>me too
"""


@pytest.mark.parametrize(("name", "text"), [("a.srt", SRT), ("a.vtt", VTT), ("a.vtt", f"\ufeff{VTT}")])
def test_a_translator_that_returns_its_input_changes_nothing(translate, name, text):
    assert translate(name, text, Fake()) == text


def test_a_wrapped_sentence_is_one_text_and_each_speaker_another(translate):
    translator = Fake(str.upper)
    lines = translate("a.srt", SRT, translator).split("\r\n")
    assert translator.calls[0][:2] == ["a man in a red shirt rides a bike.", "yes."]
    assert lines[2:4] == ["{\\an8}<i>A MAN IN A RED", "SHIRT RIDES A BIKE.</i>"]
    assert lines[7:] == ["- YES.", '- <font color="red">NO</font>, 3 < 4', ""]
    assert [lines[index] for index in (0, 1, 4, 5, 6)] == [
        SRT.split("\r\n")[index] for index in (0, 1, 4, 5, 6)
    ]


def test_webvtt_keeps_its_other_blocks(translate):
    start = VTT.index("<v Tom>")
    assert (
        translate("a.vtt", VTT)
        == VTT[:start] + "<v Tom>I SEE A <c.red>BIG\nDOG</c> &amp; A CAT\n<v Ann>ME TOO\n"
    )


@pytest.mark.parametrize(("name", "text"), [("a.srt", SRT), ("a.vtt", VTT)])
def test_a_translation_adds_no_cue_and_no_styling(translate, name, text):
    result = translate(name, text, Fake(lambda _: "x\n\n9\n00:00:08,000 --> 00:00:09,000\n<u>y {\\b1}"))
    assert result.count("-->") == text.count("-->")
    assert result.splitlines().count("") == text.splitlines().count("")
    assert "<u>" not in result and "{\\b1}" not in result


def test_text_outside_a_cue_is_refused(translate):
    with pytest.raises(InputError, match=r"a\.srt, line 11: this belongs to no cue"):
        translate("a.srt", SRT + "\r\nmore")


def test_a_cue_may_begin_with_a_space_as_on_youtube(translate):
    text = "WEBVTT\n\n00:00.000 --> 00:02.000\n \n{}\n\n00:02.000 --> 00:03.000\n{}\n \n"
    assert translate("a.vtt", text.format("a dog", "a cat")) == text.format("A DOG", "A CAT")


def test_an_arrow_in_the_text_is_no_timing(translate):
    text = "1\n00:00:01,000 --> 00:00:02,000\n10 --> 20\n"
    assert translate("a.srt", text) == text


def cues(*texts, seconds=2):
    """A file whose cues last one second each."""
    times = (f"00:00:{seconds * n:02},000 --> 00:00:{seconds * n + 1:02},000" for n in range(len(texts)))
    return "\n".join(
        f"{n}\n{time}\n{text}\n" for n, (time, text) in enumerate(zip(times, texts, strict=True), 1)
    )


@pytest.mark.parametrize(
    ("cue", "texts"),
    [
        ("♪ the night is long and dark ♪\n♪ come home ♪", ["the night is long and dark", "come home"]),
        ("<i># the night is long and dark\ncome home #</i>", ["the night is long and dark", "come home"]),
        ("ANNA: where are the keys?\nMAN #2: here.", ["where are the keys?", "here."]),
        ("where are all the keys?\nTom: here.", ["where are all the keys?", "Tom: here."]),
        (">> where are the keys?\n>> here.", ["where are the keys?", "here."]),
        ("[a door slams far away]\nwho?", ["[a door slams far away]", "who?"]),
    ],
)
def test_songs_speakers_and_sounds_keep_their_lines(translate, cue, texts):
    translator = Fake(str.upper)
    assert translate("a.srt", cues(cue), translator) == cues(cue.upper().replace("I>", "i>"))
    assert translator.calls == [texts]


@pytest.mark.parametrize(
    ("sources", "sentence", "translation", "expected"),
    [
        (
            ["if you can,", "come home."],
            "if you can, come home.",
            "wenn du es kannst, komm heim.",
            ["wenn du es kannst,", "komm heim."],
        ),
        (
            ["- no.\n- i told", "<i>Tom so.</i>"],
            "i told Tom so.",
            "ich sagte es Tom.",
            ["- nein.\n- ich sagte", "<i>es Tom.</i>"],
        ),
        (["i told...", "...him so."], "i told him so.", "ich sagte es ihm.", ["ich sagte...", "...es ihm."]),
        (["i told", "him so."], "i told him so.", "我告诉他了。", ["我告诉", "他了。"]),
        (["thank", "you."], "thank you.", "danke.", ["danke.", "danke."]),
    ],
)
def test_a_sentence_over_several_cues_is_translated_whole(
    translate, sources, sentence, translation, expected
):
    translator = Scripted({sentence: translation, "no.": "nein."})
    assert translate("a.srt", cues(*sources), translator) == cues(*expected)


@pytest.mark.parametrize(
    ("texts", "seconds"),
    [
        (["i told", "him so."], 9),
        (["i did.", "so what"], 2),
        (["i told", "- him?"], 2),
        (["Part one", "The end"], 2),
    ],
)
def test_cues_of_different_sentences_are_not_joined(translate, texts, seconds):
    translator = Fake()
    translate("a.srt", cues(*texts, seconds=seconds), translator)
    assert len(translator.calls[0]) == 2


def test_a_memory_of_cues_is_used_though_their_sentence_runs_on(translate):
    memory = [("i told", "ich sagte"), ("him so.", "es ihm.")]
    assert translate("a.srt", cues("i told", "him so."), memory=memory) == cues("ich sagte", "es ihm.")


def test_random_subtitles_keep_their_words_and_under_a_hostile_translator_their_cues(translate):
    def skeleton(text):
        return [re.findall(r"^\d+\n.*-->.*\n(?=.)", block) for block in text.split("\n\n")], set(
            re.findall(r"</?\w+>|\{\\\w+\}|.*-->.*", text)
        )

    def words(text):
        return re.findall("[A-Z]+", re.sub(r"<.*?>|\{.*?\}", "", text))

    generator = random.Random(0)
    parts = [
        "dog ",
        "a cat ",
        "runs, ",
        "so. ",
        "<b>big</b> ",
        "... ",
        "\nno ",
        "\n- yes ",
        "♪ ",
        "{\\an8}",
        "<i>",
    ]
    attacks = [*"x \n-<>{}\\,", "-->", "<u>", "{\\b1}", "\n\n7\n"]
    hostile = Fake(lambda _: "".join(generator.choices(attacks, k=4)))
    for _ in range(80):
        text = cues(*(("".join(generator.choices(parts, k=4)) + "end").strip() for _ in range(4)))
        assert translate("a.srt", text, Fake()) == text
        assert words(translate("a.srt", text)) == words(text.upper()), text
        assert skeleton(translate("a.srt", text, hostile)) == skeleton(text), text
