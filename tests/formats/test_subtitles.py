import pytest
from fake_translators import Fake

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
