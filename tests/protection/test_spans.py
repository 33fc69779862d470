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
