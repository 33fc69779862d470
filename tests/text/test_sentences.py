import itertools
import unicodedata

import numpy as np
import pytest
import tensorflow as tf

from keras_transformer.text.sentences import Translations, is_blank, join_sentences, one_line, split_sentences


def split(*lines):
    sentences, rows = split_sentences(one_line(tf.constant(lines, tf.string)))
    return [sentence.decode() for sentence in sentences.numpy()], rows.numpy().tolist()


def join(texts, scores, rows):
    found = Translations.empty(len(rows), 1)._replace(
        texts=tf.constant(texts), scores=tf.constant(scores, tf.float32)
    )
    texts, scores, *_ = join_sentences(found, tf.constant(rows))
    return [[text.decode() for text in row] for row in texts.numpy()], scores.numpy()


@pytest.mark.parametrize(
    "marked",
    [
        "A dog runs. |A cat sleeps. |Birds sing.",
        "Who? |Me! |Well… |Fine.",
        "really? |yes! |good",
        "thanks for the help. |see you at 5. |bring food (lots). |no. |i said so. |Thanks, Tom. |bye.",
        "ask dr. smith, mr. jones etc. about approx. five, e.g. at acme inc. in the u.s. today",
        "See fig. three for the temp. of the eng. room at Acme Hldg. and sons. |then leave.",
        "Type ? for help or ! to quit. |ça va ? |oui.",
        "we met at gate b. |it was closed, i.e. we left. |so do i. |let john q. public decide.",
        "It starts at 5:30 p.m. |Bring food.",
        "well... maybe . . . or not",
        "It opens at 9 a.m. on Monday, or 10 a.m. Tuesday, until 5 p.m. |We leave then.",
        "Montag, 3. bis 5. Mai, ggf. auch der 2. große Saal usw. sind frei. |danke schön.",
        "Dr. Smith paid 3.5 dollars. |Mrs. Jones did not.",
        "J. K. Rowling met the U.S. Army, e.g. Bob. |So did I. |Then we left.",
        "See No. 5 and Fig. 2. |He said no. |Then he left.",
        "It was 1999. |2000 came next.",
        'He said "Stop." |"Why?" she asked.',
        "(It rained.) |We left.",
        "Visit example.com or a.Org today.",
        "Am 3. Oktober kam der 2. Zug, z. B. Nr. 7. |Er war voll.",
        "Sie kam 3. März. |„Gut.“ |Über Nacht.",
        "Il dit : « Bonjour. » |Puis il part. |« Adieu. »",
        "Hola. |¿Qué tal? |¡Bien!",
        "Он пришёл. |Она ушла.",
        "É. Zola écrit.",
        "他来了。|她走了！|真的吗？！|是的",
        "他说：“你好。”|她笑了。|“再见。”",
        "价格是3.5元。|好!|走吧",
        "「行こう。」と彼は言った。|はい。",
        "これは例である．|値は３．５だ．",
        "वह आया। |वह गई।",
        "그가 왔다. |그녀가 갔다.",
        "A dog runs. |😀 A woman sings. |• A man sits. |– He eats.[1] |$5 bills lie there.",
        "A dog runs.\u00a0|A cat sleeps.",
        "Jeder 5. Gast bleibt. |Sie feiert ihren 100. Geburtstag. |Das war mein 2. Versuch.",
        "DR. SMITH LEFT. |WE STAYED.",
        "یہ کتا ہے۔ |وہ بلی ہے۔",
        "Սա շուն է։ |Դա կատու է։",
        "ይህ ውሻ ነው። |ያ ድመት ነው።",
        "ეს ძაღლია. |ის კატაა.",
        "Τι κάνεις; |Είμαι καλά.",
        '"Why?" - he asked.',
        "no end mark",
        "...",
    ],
)
def test_a_line_is_split_at_each_bar(marked):
    expected = [sentence.strip() for sentence in marked.split("|")]
    line = marked.replace("|", "")
    assert split(line) == (expected, [0] * len(expected))
    assert split(unicodedata.normalize("NFD", line))[0] == expected


def test_every_row_keeps_its_place_even_if_blank():
    assert split("", "One. Two.", " ", "三。\u3000") == (["", "One.", "Two.", "", "三。"], [0, 1, 1, 2, 3])
    assert split() == ([], [])


def test_no_visible_character_is_lost_or_added():
    generator = np.random.default_rng(0)
    parts = [*'.!?。！」"»« \n\t1a', " ", "A", "Dr", "人", "と", "\\1", "…"]
    lines = ["".join(generator.choice(parts, 30)) for _ in range(500)]
    found = [""] * len(lines)
    for sentence, row in zip(*split(*lines), strict=True):
        found[row] += sentence
    assert ["".join(text.split()) for text in found] == ["".join(line.split()) for line in lines]


def test_a_language_tag_is_repeated_unless_it_is_too_long_to_be_one():
    assert split(">>cmn_Hans<< One. Two.")[0] == [">>cmn_Hans<< One.", ">>cmn_Hans<< Two."]
    assert split(f">>{'a' * 100}<< One. Two.")[0][1] == "Two."


def test_line_breaks_become_spaces():
    assert one_line(tf.constant("\ta\r\nb\x85c\u2028d\x0b")).numpy() == b"a  b c d"


def test_blank_means_nothing_to_see():
    assert is_blank(tf.constant(["", "\u3000\0\u200b", ".", " a"])).numpy().tolist() == [
        True,
        True,
        False,
        False,
    ]


def test_sentences_are_joined_by_a_space_except_after_chinese_or_japanese():
    texts = [["A."], ["B."], [""], ["C."], ["他来了。"], ["“好。”"], ["行く。"], [""], ["D."]]
    joined, scores = join(texts, [[-1]] * 9, [0, 0, 0, 0, 1, 1, 1, 2, 2])
    assert joined == [["A. B. C."], ["他来了。“好。”行く。"], ["D."]]
    assert scores.tolist() == [[-4], [-3], [-2]]


def test_the_n_best_of_a_row_are_the_best_of_all_combinations():
    rows = [0, 1, 1, 1, 1, 1, 2, 2]
    scores = -np.sort(np.random.default_rng(0).random((len(rows), 3)))
    texts = [[f"{sentence}{rank}" for rank in "abc"] for sentence in range(len(rows))]
    joined, totals = join(texts, scores, rows)
    for row in range(3):
        choices = [zip(scores[i], texts[i], strict=True) for i in range(len(rows)) if rows[i] == row]
        combined = [
            (sum(score for score, _ in choice), " ".join(text for _, text in choice))
            for choice in itertools.product(*choices)
        ]
        best = sorted(combined, reverse=True)[:3]
        assert joined[row] == [text for _, text in best]
        np.testing.assert_allclose(totals[row], [score for score, _ in best], rtol=1e-5)
