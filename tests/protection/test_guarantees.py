"""What comes back whatever the model does. Scripted models make the result of each rule exact."""

import datetime
import itertools
import random
import re
import types

import numpy as np
import pytest
import tensorflow as tf
from mixtures import assert_holds, mixture
from toys import WORDS, toy_model

from keras_transformer import InputError, Tokenizer, Translator
from keras_transformer.options.search import SearchOptions
from keras_transformer.protection import icu
from keras_transformer.protection.glossary import Glossary
from keras_transformer.protection.words import Lexicon
from keras_transformer.text.sentences import Translations
from keras_transformer.translation import pipeline
from keras_transformer.translation.row_options import RowOptions
from keras_transformer.translation.running import Runner


@pytest.fixture(scope="module")
def lexicon():
    sentences = [
        "The red dog runs in the snow, and a cat sleeps.",
        "We saw NATO in Paris, and 我的钱包 café می\u200cخواهم.",
    ]
    return Lexicon(Tokenizer.train([(sentence, sentence) for sentence in sentences] * 20, 330))


@pytest.fixture
def through(lexicon, monkeypatch):
    """Translates by a function of a sentence, with attention on equal words. Also gives what that saw.

    Of other translations, the model finds those likely that are `fluent`.
    """

    def run(texts, model=str, align=_equal_words, glossary=None, prefixes=None, fluent=(), **options):
        def log_probabilities(_, choices):
            return tf.constant([0.0 if text.decode() in fluent else -9.0 for text in choices.numpy()])

        seen, aligner = [], types.SimpleNamespace(attention=align, log_probabilities=log_probabilities)

        class Scripted(pipeline.Pipeline):
            def search(self, texts, options, owners):
                sentences = [sentence.decode() for sentence in texts.numpy()]
                seen.extend(filter(None, sentences))
                begun = [prefix.decode() for prefix in options.prefixes.numpy()]
                outputs = [
                    [_continued(b, model(s)) if s else ""] for b, s in zip(begun, sentences, strict=True)
                ]
                outputs = tf.constant(outputs)
                return Translations.empty(len(sentences), 1)._replace(texts=outputs)

        monkeypatch.setattr(pipeline, "ModelAligner", lambda _: aligner)
        words = types.SimpleNamespace(lexicon=lexicon, valid_rows=lambda texts: (texts, False))
        options, terms = SearchOptions(**options), Glossary.of(glossary or {})
        translate = Scripted(words, Runner(None, None), options, terms, tf.constant(1))
        found = translate(tf.constant(texts), RowOptions.of_input(options, prefixes or [""] * len(texts), 0))
        return [text.decode() for text in found.texts.numpy()[:, 0]], seen

    return run


def _continued(prefix, sentence):
    """A scripted model obeys a prefix by writing it over the start of its own sentence."""
    return prefix + sentence[len(prefix) :]


def _equal_words(source, target):
    return tf.cast(tf.strings.strip(source)[:, None] == tf.strings.strip(target), tf.float32)


def backwards(sentence):
    return " ".join(sentence.split()[::-1])


def test_an_untrained_model_keeps_layout_spans_and_tags_in_every_hypothesis(tokenizer):
    translator = Translator(toy_model(tokenizer.vocabulary_size), tokenizer, beam_size=2, max_extra_tokens=4)
    sources = [mixture(seed) for seed in range(16)]
    for source, hypotheses in zip(sources, translator.translate_nbest(s.text for s in sources), strict=True):
        for hypothesis in hypotheses:
            assert_holds(source, hypothesis.translation)


def test_a_model_that_shuffles_drops_repeats_and_invents_keeps_them_too(through):
    generator = random.Random(0)

    def garble(sentence):
        words = [*sentence.split(), *generator.sample(["<i>", "&", "%", "</b>", "{", "-", "."], 2)]
        return " ".join(generator.choices(words, k=generator.randint(0, len(words) + 2)))

    def anywhere(source, target):
        return tf.constant(
            np.random.default_rng(generator.getrandbits(30)).random((len(source), len(target))) ** 8,
            tf.float32,
        )

    sources = [mixture(seed) for seed in range(100, 140)]
    for source, translation in zip(
        sources, through([s.text for s in sources], garble, anywhere)[0], strict=True
    ):
        assert_holds(source, translation)


def test_a_model_that_copies_gives_the_text_back(through):
    texts = [
        *("", " \t", "7", "417.35", "---", "🌻🌻", "https://example.org/a", "<p>1</p>"),
        "  1. The dog runs.  A cat sleeps.\r\n\r\n\t- The snow \n",
        "The dog runs.[1] 😀 A cat sleeps.\u00a0• We saw %s of %d%% in <Enter> (www.example.org/a_(b)).",
        '<p>The <a href="x>y">red <b>dog</b></a> &amp; a café <img src="a"/> runs.</p>',
        "<p>A <i>cat. The</i> dog</p>",
        *(
            "Get 50%off, 100%iger Ke$ha for %s",
            "It is <b>100%</b> red, 20%[1] too",
            "We saw ¥700 or 5%% of it",
        ),
        *(
            "file{0}.txt, %dx%d, Item%d, List<String> and $t(key)",
            "The %<name>s dog",
            "We saw\\nThe dog\\n\\nA cat",
        ),
        "{n, plural, =0 {We saw no dog.} one {We saw a {x} dog.} other {We saw # dogs.}}",
        "The <b>dog</b> saw <code>a < b</code><!-- Note. --> in C:\\snow\\red.txt & more -> $HOME",
    ]
    assert through(texts)[0] == texts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Two chil\u00addren\u200b run\u00a0in the snow.", ["Two children run in the snow."]),
        ("The می\u200cخواهم runs.", ["The می\u200cخواهم runs."]),
        ("We saw 50% of a < b, 50%off and US$5.", ["We saw 50% of a < b, 50%off and US$5."]),
        ("<b>The dog</b> &amp; a caf&eacute;<x/>.", ["The dog & a café."]),
        ("<p>A dog runs.</p><p>a) The cat 😀</p>", ["A dog runs.", "The cat"]),
        ("<i>A dog runs.</i> <b>A cat.</b><b>The snow.</b>", ["A dog runs.", "A cat.", "The snow."]),
        ("5. Mai ist warm.\n5. The dog", ["5. Mai ist warm.", "The dog"]),
        (">>de<< A dog runs.\nA cat.", [">>de<< A dog runs.", ">>de<< A cat."]),
        ("THE RED DOG SAW NATO IN PARIS.", ["The red dog saw NATO in Paris."]),
        ("The Red Dog Runs in the Snow", ["The red dog runs in the snow"]),
        ("Thanks, Dog. The Red Snow", ["Thanks, Dog.", "The Red Snow"]),
        ("It&#039;s&nbsp;a well\u2011known caf&#xE9;", ["It's a well-known café"]),
        ('We❤️dogs<img src="a"/>run\\nThe cat', ["We dogs run", "The cat"]),
        (
            'A <a %(attrs)s>red</a> <b (click)="go()"[x]=y>dog</b> <color=#f00>runs</color>',
            ["A red dog runs"],
        ),
        ("{n, plural, one {A dog} other {The dogs}}", ["A dog", "The dogs"]),
        ("A cat<center>A dog</center><pre>a b</pre>The snow", ["A cat", "A dog", "The snow"]),
        ("The dog--a red one--runs...and café-a is #1.", ["The dog--a red one--runs...and café-a is #1."]),
        ("We saw _the red dog_ and/or C#.", ["We saw _the red dog_ and/or C#."]),
        ("Run the dog thus::\n\n.. note:: A cat\n.. _red dog: a b", ["Run the dog thus", "A cat"]),
        ('The dog<sup>1</sup> saw a cat<g id="1">2</g> run.', ["The dog saw a cat run."]),
        ('<p translate="no">A dog</p><p>A cat</p>', ["A cat"]),
        ("A <ruby>dog<rp>(</rp><rt>inu</rt><rp>)</rp></ruby> runs.", ["A dog runs."]),
        ("Sa&ve the dog. &Run && sleep", ["Save the dog.", "Run && sleep"]),
        ("<b>Sa&amp;ve</b> it\n钱包(&S)", ["Save it", "钱包"]),
        ("We saw fish&chips.\nBook&marks...", ["We saw fish&chips.", "Bookmarks..."]),
        ('We saw <x id="1" ctype="x-count-one"/> dog', ["We saw 1 dog"]),
        ("We saw AT&T.\nr&d & a=1&b=2", ["We saw AT&T.", "r&d & a=1&b=2"]),
        ("The DOG runs in the Snow", ["The DOG runs in the Snow"]),
    ],
)
def test_what_the_model_sees(through, text, expected):
    assert through([text])[1] == expected


@pytest.mark.parametrize(
    "span",
    [
        *(
            "https://example.org/a?q[]=1&b=2",
            "http://[::1]:80/x",
            "https://example.org/wiki/钱包",
            "иван@пример.рф",
        ),
        *(
            "user%x@example.org",
            "C:\\Program Files\\App\\run.exe",
            "dir\\temp\\new",
            "%(user-name)s",
            "%I64d",
        ),
        *("%username%", "%1", "%2$s", "%5d", "%1.2f", "%Y", "{% if a %}", "$(HOME)", "US$5"),
        *("<samp>red dog</samp>", "<var>dog</var>", "<address>", "<Enter>"),
        *(
            "#dog",
            "#café_2",
            "@anna",
            "--output-file",
            "--level=3",
            "-v",
            "-rf",
            ".env",
            ".env.local",
            "*.txt",
        ),
        *(
            "~/.profile",
            "/usr/bin/env",
            "std::vector",
            ":py:func:`red dog`",
            "`red dog <a.html>`_",
            "dog_",
            "|dog|",
        ),
        *("10<sup>6</sup>", "H<sub>2</sub>O", "km<sup>2</sup>", "<sup>14</sup>C", '10<g id="1">-6</g>'),
        *(
            '<span translate="no">red <span>dog</span><br> runs</span>',
            "<my-name TRANSLATE=no>A. Dog</my-name>",
        ),
    ],
)
def test_the_model_sees_one_stand_in_for_a_whole_span(through, span):
    (translation,), (seen,) = through([f"We saw {span}, a dog."], protected_patterns=[r"US\$\d+"])
    assert re.fullmatch(r"We saw X?\d\d, a dog\.", seen)
    assert translation == f"We saw {span}, a dog."


def test_the_patterns_are_small_enough_for_the_fast_matcher(through, capfd):
    through(["{n, plural, other {# dogs}}", "We saw #dog."], protected_patterns=[r"\pL+-\pL+-\pL+\d"])
    assert "DFA out of memory" not in capfd.readouterr().err


def test_a_sentence_in_lower_case_gets_a_capital_that_the_vocabulary_has(lexicon, through, monkeypatch):
    monkeypatch.setattr(lexicon, "is_one_token", lambda words: (words == "The") | (words == "I"))
    texts = ["the dog and i run. the cat sleeps", "the dog", "qux runs."]
    assert through(texts)[1] == ["The dog and I run.", "The cat sleeps", "the dog", "qux runs."]


def test_chinese_text_is_not_part_of_the_address_before_it(through):
    assert re.fullmatch(r"我的X\d\d钱包", through(["我的https://example.org钱包"])[1][0])


def test_no_row_depends_on_its_neighbours(through):
    texts = [
        "Room 12",
        "RE THE RED DOG",
        "We saw",
        "%s dogs",
        "5. A",
        "ST PAUL RUNS",
        "<b>red",
        "dog</b> runs",
        "¥",
        "7 dogs",
    ]
    alone = [through([text], backwards) for text in texts]
    assert through(texts, backwards) == tuple(
        [*itertools.chain(*column)] for column in zip(*alone, strict=True)
    )


def test_the_shortcut_for_ordinary_text_changes_nothing(translator, monkeypatch):
    generator = random.Random(0)
    parts = [*WORDS, *WORDS, "Red", "DOG", "runs. Big", "7", "12", "Big Red Cat", "Bird"]
    texts = [f"Red {' '.join(generator.choices(parts, k=generator.randint(1, 5)))}." for _ in range(100)]
    options = {"glossary": {"green bird": "Zeisig"}}
    expected, is_ordinary, taken = translator.translate(texts, **options), pipeline.needs_no_protection, []

    def never(texts, *others, **fixed):
        taken.append(is_ordinary(texts, *others, **fixed).numpy().mean())
        return tf.zeros_like(texts, tf.bool)

    monkeypatch.setattr(pipeline, "needs_no_protection", never)
    assert translator.translate(texts, **options) == expected
    assert 0.3 < taken[0] < 0.9


def test_lines_can_be_joined(through):
    kept = "# The dog\nA cat\n===\n| a |\n| b |\nA well-"
    assert through([kept + "\nknown dog"], join_lines=True)[0] == [kept + "known dog"]
    text = "The dog\nruns in\r\n  the snow.\n\n- A cat\n  sleeps.\n- 我的\n钱包\n"
    assert through([text], join_lines=True)[0] == [
        "The dog runs in the snow.\n\n- A cat sleeps.\n- 我的钱包\n"
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("one <b>two three</b> four <i>five</i>", "<i>five</i> four <b>three two</b> one"),
        ("<a>one <b>two</b></a><i> three</i> four", "four <i>three</i> <a><b>two</b> one</a>"),
        ("one [url=$a]two three[/url]", "[url=$a]three two[/url] one"),
        ("one {a} two {b}", "{b} two {a} one"),
        ("one two<sup>1</sup> three four", "four three two<sup>1</sup> one"),
        ("one <ruby>two<rt>ni</rt></ruby> three", "three <ruby>two<rt>ni</rt></ruby> one"),
        ("<b>one two three</b>", "<b>three two one</b>"),
    ],
)
def test_tags_and_named_placeholders_follow_their_words(through, text, expected):
    assert through([text], backwards)[0] == [expected]


@pytest.mark.parametrize(
    ("text", "written", "expected"),
    [
        ("Sa&ve all", "Alle archivieren", "Alle archi&vieren"),
        ("Save &As", "Speichern als", "Speichern &als"),
        ("Sa&ve", "Speichern", "&Speichern"),
        ("SA&VE ALL", "Archiv", "ARCHI&V"),
        ("Sa&ve", "保存", "保存(&V)"),
        ("<b>&amp;Bark</b>", "a & b", "<b>a &amp; &amp;b</b>"),
        ("Save && E&xit", "Speichern & Ende", "&Speichern && Ende"),
        ("<b>Dog &amp;&amp; cat</b>", "Hund & Katze", "<b>Hund &amp;&amp; Katze</b>"),
        ("&Show %s", "Zeige {}", "&Zeige %s"),
        ("A &wallet", "{}", "&Geldbörse"),
    ],
)
def test_a_menu_key_comes_back_before_one_letter_of_the_prose(through, text, written, expected):
    def model(sentence):
        return written.format(*re.findall(r"X\d\d", sentence) or [""])

    assert through([text], model, glossary={"wallet": "Geldbörse"})[0] == [expected]


def test_placeholders_without_a_name_keep_their_order(through):
    (translation,), _ = through(["one %s two %d three"], backwards)
    assert re.findall("%.", translation) == ["%s", "%d"]


def test_a_literal_block_is_announced_by_just_two_colons(through):
    assert through(["Run it thus::"], lambda _: "Starte es so:")[0] == ["Starte es so::"]


def test_the_models_text_is_escaped_in_markup_alone(through):
    assert through(["<b>one</b>", "one"], lambda _: "a < b & c")[0] == [
        "<b>a &lt; b &amp; c</b>",
        "a < b & c",
    ]


def test_capitals_come_back_but_spans_keep_their_case(through):
    assert through(["THE <b>RED</b> DOG SAW %s &amp; {name}."])[0] == [
        "THE <b>RED</b> DOG SAW %s &amp; {name}."
    ]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (("1,234.5", "1.234,5"), "We saw 1.234,5 cats."),
        (("1,234.5", "1 234,5"), "We saw 1 234,5 cats."),
        (("1,234.5", "123.45"), "We saw 1,234.5 cats."),
        (("234", "24"), "We saw 1,234.5 cats."),
        (("1,234.5", "1,234,5"), "We saw 1,234.5 cats."),
        (("1,234.5", "1.234.5"), "We saw 1,234.5 cats."),
    ],
)
def test_a_number_may_change_only_its_separators(through, change, expected):
    assert through(["We saw 1,234.5 cats."], lambda text: text.replace(*change))[0] == [expected]


def test_a_model_that_drops_am_and_pm_gives_each_hour_on_the_24_hour_clock(through):
    times = [datetime.time(hour, minute) for hour in range(24) for minute in (0, 15)]
    texts = [f"We run at {time:%I:%M %p}.".replace(" 0", " ") for time in times]
    found, _ = through(texts, lambda text: re.sub(" [AP]M", "", text))
    assert found == [f"We run at {time.hour}:{time:%M}." for time in times]


@pytest.mark.parametrize(
    ("text", "change", "expected"),
    [
        ("We run at 5:30 pm.", ("5:30 pm", "17 h 30"), "We run at 17 h 30."),
        ("The dog runs at 5 pm.", ("5 pm", "17 Uhr"), "The dog runs at 17 Uhr."),
        ("The dog runs at 5 pm.", ("5 pm", "5 Uhr"), "The dog runs at 17:00."),
        ("We run at 12 a.m.", (" a.m", ""), "We run at 0:00."),
        ("We run at 12:15 am Sunday.", (" am", ""), "We run at 0:15 Sunday."),
        ("We run 9 to 11 pm.", (" pm", ""), "We run 9 to 11 pm."),
        ("Um 12:15 am Montag.", (" am", " on"), "Um 12:15 on Montag."),
        ("We run at 17:45.", ("17:45", "5:45 pm"), "We run at 5:45 pm."),
        ("We run at 17:45.", ("17:45", "7:45"), "We run at 17:45."),
        ("We run 2.5 km.", ("2.5", "25"), "We run 2.5 km."),
    ],
)
def test_a_time_or_a_decimal_keeps_its_value(through, text, change, expected):
    assert through([text], lambda text: text.replace(*change))[0] == [expected]


@pytest.mark.parametrize("number", ["-5", "-12.5", "−12.5", "(-1,250)", "<b>-7</b>", "-$5", "-$1,250.50"])
def test_a_negative_number_keeps_its_sign(through, number):
    texts = [f"We saw {number} and 12.5 cats.", f"{number} is red."]
    assert through(texts, lambda text: text.replace("-", ""))[0] == texts
    assert len(through(texts)[1]) == 2


def test_a_negative_number_may_be_localised_and_a_dash_is_no_sign(through):
    localised = through(["We saw -1,234.5 cats."], lambda text: text.replace("-1,234.5", "–1.234,5"))
    assert localised[0] == ["We saw –1.234,5 cats."]
    ranges = ("100-200", "100 -200", "5%-7%", "A-300", "a - 300", "5 May -10", "3rd -5th", "9 am -5")
    texts = [f"We saw {words} cats." for words in ranges]
    expected = [text.replace("-", " to ") for text in texts]
    assert through(texts, lambda text: text.replace("-", " to "))[0] == expected


def test_a_negative_number_that_the_prefix_has_is_not_repeated(through):
    texts, prefixes = ["We saw -$50.", "We saw -10 cats."], ["We saw -$50", "We saw minus 10"]
    found, _ = through(texts, lambda text: text.replace("-10", "minus 10"), prefixes=prefixes)
    assert found == ["We saw -$50.", "We saw minus 10 cats."]


def test_a_prefix_with_another_number_leaves_a_sign_protected(through):
    texts, prefixes = ["In 2020 we saw -10 cats.", "We saw -5, and -10 cats."], ["In 2020", "We saw -5"]
    assert through(texts, lambda text: text.replace("-10", "10"), prefixes=prefixes)[0] == texts


@pytest.mark.parametrize(
    ("number", "typed", "written"),
    [
        ("-5", "minus five", "minus five"),
        ("-5", "minus", "minus 5"),
        ("-15", "1", "15"),
        ("-2.50", "-2,5", "-2,50"),
    ],
)
def test_a_prefix_may_spell_or_begin_a_negative_number(through, number, typed, written):
    texts, prefixes = [f"We saw {number} cats."], [f"We saw {typed}"]
    found, _ = through(texts, lambda text: text.replace(number, written), prefixes=prefixes)
    assert found == [f"We saw {written} cats."]


def test_a_retry_that_only_copies_its_source_is_not_taken(through):
    def copies_beside_digits(text):
        return text if "67" in text.split() else "Wir sahen " + "".join(re.findall(r"X\d+", text))

    assert through(["We saw all 1,250 cats."], copies_beside_digits)[0] == ["Wir sahen 1,250"]


def test_a_stand_in_is_never_a_number_of_the_text(through):
    text = f"We saw %d of {', '.join(map(str, range(10, 99)))} and %s."
    assert through([text])[0] == [text]


def test_very_many_spans_and_words_in_one_sentence_all_come_back(through):
    text = "<b>dog</b> {a} " * 70 + "cat " * 1100 + "<i>red</i> %s"
    spans = re.compile(r"<.*?>|{a}|%s")
    assert sorted(spans.findall(through([text])[0][0])) == sorted(spans.findall(text))


def test_the_longest_term_wins_on_word_boundaries(through):
    glossary = {
        "red dog": "A",
        "dog runs fast": "B",
        "red": "C",
        "cat": "D",
        "US": "E",
        "钱包": "F",
        "a a": "G",
    }
    texts = [
        "red dog",
        "red dog runs fast",
        "Cat catalog bobcat",
        "us US",
        "我的钱包的",
        "a a a a a",
        "red\ndog",
    ]
    expected = ["A", "C B", "D catalog bobcat", "us E", "我的F的", "G G a", "C\ndog"]
    assert through(texts, glossary=glossary)[0] == expected


def test_a_term_is_not_found_inside_a_word(through):
    texts = ["We can't see MP3 or user_name.", "Can a user's MP run?"]
    translations, _ = through(
        texts,
        lambda text: re.sub("dose|Nutzer|Abg", "", text),
        glossary={"can": "dose", "mp": "Abg", "user": "Nutzer"},
    )
    assert translations == [texts[0], "Dose a Nutzer's Abg run?"]


def test_a_term_that_the_model_uses_by_itself_is_left_to_it(through):
    translations, seen = through(["the dog"], lambda _: "des Hundes", glossary={"dog": "Hund"})
    assert (translations, seen) == (["des Hundes"], ["the dog"])


def test_a_glossary_holds_for_one_call_or_is_stored(translator, tmp_path):
    (tmp_path / "terms.tsv").write_text("dog\tKöter\n")
    assert "Köter" in translator.translate(["Red dog runs."], glossary=tmp_path / "terms.tsv")[0]
    assert translator.translate(["Red dog runs."]) == ["Rot hund rennt."]
    Translator(translator.model, translator.tokenizer, glossary=tmp_path / "terms.tsv").save(
        tmp_path / "model"
    )
    (tmp_path / "terms.tsv").write_text("dog\tKöter\ndog\tHund\n")
    assert "Köter" in Translator.load(tmp_path / "model").translate(["Red dog runs."])[0]
    with pytest.raises(InputError, match=r"terms\.tsv translates 'dog' both as 'Köter' and as 'Hund'"):
        translator.translate(["Dog."], glossary=tmp_path / "terms.tsv")


def test_a_trained_models_attention_places_tags(translator):
    texts = ["Red <b>dog</b> runs today.", "<i>Big cat</i> sings here."]
    assert translator.translate(texts) == ["Rot <b>hund</b> rennt heute.", "<i>Groß katze</i> singt hier."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protected_patterns": "a+"}, "a list of strings"),
        ({"protected_patterns": ["(?<=a)b"]}, "not in RE2's syntax"),
        ({"protected_patterns": [r"\Qa.b"]}, "not in RE2's syntax"),
        ({"protected_patterns": ["a*"]}, "matches an empty text"),
        ({"glossary": ["a"]}, "a dictionary or a path"),
        ({"glossary": {"a": 1}}, "strings"),
        ({"glossary": {"a": " "}}, "is blank"),
        ({"glossary": {"a": "b"}, "protect": False}, "need `protect`"),
    ],
)
def test_bad_options(translator, options, message):
    with pytest.raises(InputError, match=message):
        translator.translate(["Dog."], **options)


# ICU messages.


def _formatted(message, values, count=None):
    """What a program shows for a message: a small interpreter of ICU's syntax, with English plurals."""
    shown = ""
    while message:
        if message[0] == "{":
            inner, message = _braced(message)
            name, kind, rest = (part.strip() for part in [*inner.split(",", 2), "", ""][:3])
            value, branches, offset = values[name], {}, rest.startswith("offset:1")
            rest = rest.removeprefix("offset:1")
            while rest:
                selector, brace, rest = rest.partition("{")
                branches[selector.strip()], rest = _braced(brace + rest)
            own = value - offset if kind == "plural" else None
            choices = [f"={value}", "one" if own == 1 else value, "other"]
            chosen = next((branches[choice] for choice in choices if choice in branches), None)
            shown += str(value) if chosen is None else _formatted(chosen, values, own)
        elif count is not None and (sign := re.match("'#'|#", message)):
            shown, message = shown + (str(count) if sign[0] == "#" else "#"), message[sign.end() :]
        else:
            shown, message = shown + message[0], message[1:]
    return shown


def _braced(text):
    depths = itertools.accumulate((character == "{") - (character == "}") for character in text)
    end = next(index for index, depth in enumerate(depths) if depth == 0)
    return text[1:end], text[end + 1 :]


def test_a_rewritten_message_shows_the_same_for_all_values(through):
    generator = random.Random(0)

    def message(depth):
        parts = ["dog", "red cat", "#", "{a}", "<b>runs</b>"]
        for name in "ab" if depth else "":
            offset = generator.choice(["", "", "offset:1 "])
            one, other = message(depth - 1), message(depth - 1)
            parts.append(f"{{{name}, plural, {offset}=0 {{snow}} one {{{one}}} other {{{other}}}}}")
            parts.append(f"{{who, select, her {{{one}}} other {{we}}}}".replace("#", "the"))
        return " ".join(generator.choices(parts, k=3))

    messages = [message(seed % 2 + 1) for seed in range(12)]
    for source, found in zip(messages, through(messages)[0], strict=True):
        for a, b, who in itertools.product(range(4), range(4), ["her", "them"]):
            values = {"a": a, "b": b, "who": who}
            assert _formatted(found, values) == _formatted(source, values), (source, found)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("We saw {n, plural, one {# dog} other {# dogs}} run.", ["We saw 1 dog run.", "We saw N dogs run."]),
        (
            "We saw {n} {n, plural, =2 {cats} one {cat} other {dogs}}",
            ["We saw 2 cats", "We saw 1 cat", "We saw N dogs"],
        ),
        ("{who, select, her {She has} other {They have}} left.", ["She has left.", "They have left."]),
        ("The {n, selectordinal, one {#st} few {#rd}} dog", ["The 1st dog", "The 3rd dog"]),
        (
            "{a, plural, one {# dog} other {# dogs}} saw {b, plural, one {# cat} other {# cats}}",
            ["1 dog saw 1 cat", "1 dog saw N cats", "N dogs saw 1 cat", "N dogs saw N cats"],
        ),
    ],
)
def test_the_model_sees_a_whole_sentence_for_each_branch_with_a_number_that_fits(through, text, expected):
    assert [re.sub(r"\d\d", "N", sentence) for sentence in through([text])[1]] == expected


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("Vu un chien", "Vu # chien"),
        ("Un chat a vu 1 chien", "Un chat a vu # chien"),
        ("Vu chien", "Vu # chien"),
    ],
)
def test_a_one_that_the_model_spells_out_is_the_count(through, written, expected):
    def align(source, target):
        meanings = {b"Vu": "saw", b"vu": "saw", b"un": "1", b"Un": "1", b"chien": "dog"}
        return _equal_words(source, [meanings.get(word.strip(), word) for word in target.numpy()])

    (found,), seen = through(["We saw {n, plural, one {# dog}}"], lambda _: written, align)
    assert (found, seen) == (f"{{n, plural, one {{{expected}}}}}", ["We saw 1 dog"])


def test_the_elided_word_before_a_spelt_count_stays(through):
    def align(source, target):
        attention = {b"Vu": [0, 1, 0, 0], b"d": [0, 0, 1, 0], b"'": [0, 1, 0, 0]}
        attention |= {b"un": [0, 0, 1, 0], b"chien": [0, 0, 0, 1]}
        return tf.transpose(tf.constant([attention[word.strip()] for word in target.numpy()], tf.float32))

    (found,), _ = through(["We saw {n, plural, one {# dog}}"], lambda _: "Vu d'un chien", align)
    assert found == "{n, plural, one {Vu d’# chien}}"


@pytest.mark.parametrize("share", [0.6, 0.9])
def test_a_noun_that_attends_to_a_dropped_count_stays(through, share):
    def align(source, target):
        return tf.transpose(tf.constant([[0, 1, 0, 0], [0, 0, share, 1 - share]]))

    text = "We saw {n, plural, one {# dog}}"
    (found,), _ = through([text], lambda _: "Vu chien", align, fluent=["Vu 1 chien"])
    assert found in ("{n, plural, one {Vu # chien}}", "{n, plural, one {Vu chien #}}")


def test_a_spelt_count_need_not_have_most_of_its_words_attention(through):
    def align(source, target):
        return tf.transpose(tf.constant([[1, 0, 0, 0], [0, 0.6, 0.3, 0.1], [0, 0, 0.1, 0.9]]))

    text = "End of {n, plural, one {# day}}"
    (found,), _ = through([text], lambda _: "Ende eines Tages", align, fluent=["Ende 1 Tages"])
    assert found == "{n, plural, one {Ende # Tages}}"


def _skipping(sentence):
    """A model that leaves out what a sentence has beyond its first twelve words."""
    return " ".join(" ".join(part.split()[:12]) for part in re.split(r"(?<=\.) ", sentence))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "We saw a red dog in the snow, and a red cat and the dog runs in 1,250 cats.",
            "We saw a red dog in the snow. And a red cat and the dog runs in 1,250 cats.",
        ),
        (
            "We saw a red dog in the snow, and a cat, and the dog runs 300 in 1,250 cats.",
            "We saw a red dog in the snow. And a cat, and the dog runs 300 in 1,250 cats.",
        ),
        (
            "We saw a red dog in the snow of 1999 in the red snow and a cat in 1,250 dogs.",
            "We saw a red dog in the snow of 1999. In the red snow and a cat in 1,250 dogs.",
        ),
    ],
)
def test_a_sentence_of_which_the_model_skips_a_number_is_translated_in_halves(through, text, expected):
    kept = "We saw 1,250 dogs, and a cat, and a red dog."
    found, seen = through([kept, text], _skipping)
    assert (found, len(seen)) == ([kept, expected], 4)


@pytest.mark.parametrize(
    ("middle", "options"),
    [
        ("snow, and", {"split_sentences": False}),
        ("B, and", {}),
        ("(red snow, and snow) and", {}),
        ("snow, in the red snow, and", {}),
    ],
)
def test_a_sentence_is_halved_only_where_that_is_safe_and_the_search_splits(through, middle, options):
    text = f"We saw a red dog in the {middle} a cat and the dog runs in 1,250 cats."
    (found,), seen = through([text], _skipping, **options)
    assert len(seen) > 2 and "1,250" in found
    assert all(", and" in each for each in seen)


def test_halves_of_which_the_second_is_only_copied_are_not_taken(through):
    def copies_the_second_half(text):
        return " ".join(["Wir sahen einen Hund.", *re.split(r"(?<=\.) ", text)[1:]])

    text = "We saw a red dog in the snow, and a red cat and the dog runs in 1,250 cats."
    (found,), seen = through([text], copies_the_second_half)
    assert any(". And a red cat" in each for each in seen)
    assert "1,250" in found and "cat" not in found


@pytest.mark.parametrize("written", ["We saw 1 000 dogs", "We saw dogs", "dogs 7", "dogs 7 $"])
def test_a_number_that_is_put_back_never_runs_into_another(through, written):
    (found,), _ = through(["We saw 1,000 at 130 or 210 dogs"], lambda _: written)
    assert {"130", "210"} <= set(re.findall(r"\d+", found))
    assert not re.search(r"\d[ ,.$]*(130|210)|(130|210)[ ,.$]*\d", found)


@pytest.mark.parametrize("text", ["We saw 130 or 210", "We saw 210 or 130"])
def test_a_number_that_is_put_back_never_runs_into_one_that_had_a_stand_in(through, text):
    def keeps_one_stand_in(sentence):
        return " ".join(["We saw", *re.findall(r"\b\d\d\b", sentence)[:1]])

    (found,), _ = through([text], keeps_one_stand_in)
    assert sorted(re.findall(r"\d+", found)) == ["130", "210"]
    assert not re.search(r"\d \d", found)


def test_nothing_is_placed_after_the_stop_that_it_came_before(through):
    def on_first_word(source, target):
        return tf.one_hot(0, len(source))[:, None] * tf.ones(len(target))

    found, _ = through(["We saw <b>1,250</b>.", "We saw %s!"], lambda _: "We saw.", on_first_word)
    assert found == ["We saw <b>1,250</b>.", "We saw %s."]


def test_many_arguments_do_not_multiply_without_bound():
    text = " and ".join(f"{{n{index}, plural, one {{a dog}} other {{dogs}}}}" for index in range(40))
    (found,) = icu.in_whole_sentences(tf.constant([text]), tf.constant([True])).numpy()
    assert len(text) < len(found) <= icu.MAX_MESSAGE_BYTES
    values = {f"n{index}": index % 3 for index in range(40)}
    assert _formatted(found.decode(), values) == _formatted(text, values)


def test_the_models_apostrophe_does_not_quote_a_placeholder(through):
    (found,), _ = through(["{n, select, other {the {a}}}"], lambda text: text.replace("the ", "l'"))
    assert found == "{n, select, other {l’{a}}}"


# Prefixes.


@pytest.mark.parametrize(
    "text",
    [
        "A <a x y><b>dog</b></a> {a} 1,250 😀",
        "<p>Go. A</p><p>A %d %s</p>",
        "- A DOG\n- A `a b`",
        "{n,plural,one{# a} other{# b}}",
    ],
)
def test_every_prefix_of_a_copy_gives_that_copy(through, text):
    prefixes = [text[:length] for length in range(len(text) + 1)]
    found, _ = through([text] * len(prefixes), prefixes=prefixes)
    assert dict(zip(prefixes, found, strict=True)) == dict.fromkeys(prefixes, text)


@pytest.mark.parametrize(
    ("text", "prefix", "expected"),
    [
        ("We saw the <b>red</b> dog.", "Du sah <b>", "Du sah <b>the red</b> dog."),
        ("We saw {a} and {b}.", "Du sah {b} und {", "Du sah {b} und {a}."),
        ("<b>We</b> saw a wallet.", "<b>Du</b> sah", "<b>Du</b> sah a Geldbörse."),
        ("We saw %s. A red dog.", "Nein. E r", "Nein. E red %s dog."),
        ("<p>A dog runs.</p>", "E d", "E dog<p> runs.</p>"),
        ("Sa&ve the dog", "&Lose", "&Lose the dog"),
    ],
)
def test_a_prefix_turns_neither_protection_nor_the_glossary_off(through, text, prefix, expected):
    assert through([text], prefixes=[prefix], glossary={"wallet": "Geldbörse"})[0] == [expected]


@pytest.mark.parametrize("number", ["1,208.40", "1.208,40", "1 208,40"])
@pytest.mark.parametrize("finishes", [False, True])
def test_a_number_in_which_a_prefix_ends_is_finished_and_not_repeated(through, number, finishes):
    def model(sentence):
        return sentence.replace("1,208.40", number if finishes else "x" * len(number))

    start = 1 if finishes or number == "1,208.40" else 2  # A first digit does not tell the separators.
    prefixes = [f"We saw {number[:length]}" for length in range(start, len(number) + 1)]
    found, _ = through(["We saw 1,208.40 dogs."] * len(prefixes), model, prefixes=prefixes)
    for prefix, translation in zip(prefixes, found, strict=True):
        assert re.fullmatch(rf"We saw {re.escape(number)}x* dogs\.", translation), prefix


@pytest.mark.parametrize(
    ("text", "prefix", "expected"),
    [
        ("We saw 1 of 1,250 dogs.", "We saw 1", "We saw 1 of 1,250 dogs."),
        ("We saw a wallet.", "We saw a Rote Gel", "We saw a Rote Geldbörse."),
        ("WE SAW A WALLET.", "WE SAW A RO", "WE SAW A ROTE GELDBÖRSE."),
        ("We run at 5:30 pm.", "We run at 17:3", "We run at 17:30."),
    ],
)
def test_a_prefix_takes_only_the_number_or_the_term_that_it_begins(through, text, prefix, expected):
    def model(sentence):
        """It writes other words for the term, which are as long, so that a prefix can replace them."""
        return re.sub("1,250|wallet|5:30 pm|17:30", "", sentence.replace("Rote Geldbörse", "Alte Tragtüten"))

    assert through([text], model, prefixes=[prefix], glossary={"wallet": "Rote Geldbörse"})[0] == [expected]
