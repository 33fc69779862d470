import tensorflow as tf

from keras_transformer.protection.spans import take_out_spans


def test_a_tag_of_a_template_is_one_span_and_an_unclosed_one_takes_no_words():
    tags = [
        "{{ a }}",
        "${{ a.b }}",
        "{{ f({'a': {'b': 1}}) }}",
        "{{a: {{b}}}}",
        "{% if a == {} %}",
        "{{{a}}}",
    ]
    texts = [*(f"see {tag} now" for tag in tags), "{{ see {{ a }} now", "{% see {% b %} now"]
    found = take_out_spans(tf.constant(texts))
    assert [span.decode() for span in found.spans.numpy()] == [
        text.partition("see ")[2].removesuffix(" now") for text in texts
    ]


def test_code_and_comments_are_one_span_and_an_unclosed_one_ends_at_the_next():
    whole = [
        "<code>a <b>c</b> <col> x <</code>",
        "<it>a <item> b</it>",
        "<!-- a <b> <!x -->",
        "%s@example.org",
    ]
    texts = [*whole, "<code> see <code>a</code>", "<!-- see <!-- a -->"]
    spans = [span.decode() for span in take_out_spans(tf.constant(texts)).spans.numpy()]
    assert spans == [*whole, "<code>", "<code>a</code>", "<!-- a -->"]


def test_a_long_run_of_characters_stays_whole():
    run = "a1" * 500
    texts = [f"https://example.org/?key={run}", f'<img src="{run}">', run]
    found = take_out_spans(tf.constant(texts))
    assert [span.decode() for span in found.spans.numpy()] == texts[:2]
    assert found.texts.numpy()[2].decode() == run
