"""`generate`, against searches that run the model on whole sequences."""

import collections
import gc
import weakref

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from toys import VARIANTS, toy_model

from keras_transformer import InputError, generate, generation, layers

SIZE, END = 7, 1
PROMPTS = [[3, 4, 2, 6], [5], [2, 2]]


def language_model(between=lambda hidden: hidden, **options):
    keras.utils.set_random_seed(0)
    ids = keras.Input((None,), dtype="int32")
    hidden = between(layers.TokenEmbedding(SIZE, 8)(ids))
    hidden = layers.Decoder(1, **{"num_heads": 2, "intermediate_dim": 8, **options})(hidden)
    return reference.randomize(keras.Model(ids, keras.layers.Dense(SIZE)(hidden)), deviation=0.4)


@pytest.fixture(scope="module")
def model():
    return language_model(**VARIANTS["rotary_halves"])


def plain_search(model, prompt, limit, beam_size, *context):
    def next_logits(ids):
        inputs = np.array([[*prompt, *ids]])
        return model((*context, inputs) if context else inputs)[0, -1]

    (_, ids), *_ = reference.beam_search(next_logits, END, [], limit, beam_size, 0.6)
    return [token for token in ids if token != END]


@pytest.mark.parametrize(("variant", "beam_size"), [("learned", 1), ("rotary", 2), ("relative", 3)])
def test_prompts_of_different_lengths_equal_a_search_without_a_cache(variant, beam_size):
    """The padding token may be generated too, and is then masked as it is in a whole sequence."""
    model = language_model(**VARIANTS[variant])
    expected = [plain_search(model, prompt, 9, beam_size) for prompt in PROMPTS]
    assert generate(model, PROMPTS, 9, end_id=END, beam_size=beam_size) == expected


def test_an_encoder_decoder_over_frames_encodes_only_once():
    runs = []

    class Counted(keras.layers.Identity):
        def call(self, inputs):
            counted = tf.numpy_function(lambda x: runs.append(1) or x, [inputs], inputs.dtype, stateful=False)
            return tf.ensure_shape(counted, inputs.shape)

    keras.utils.set_random_seed(0)
    frames, ids = keras.Input((None, 5)), keras.Input((None,), dtype="int32")
    hidden = layers.SinusoidalPositions()(keras.layers.Dense(8)(keras.layers.Masking()(frames)))
    memory = layers.Encoder(1, 2, 8)(Counted()(hidden))
    hidden = layers.Decoder(1, 2, 8)(layers.SinusoidalPositionalEmbedding(SIZE, 8)(ids), memory)
    model = reference.randomize(keras.Model((frames, ids), keras.layers.Dense(SIZE)(hidden)), deviation=0.4)
    context = np.random.default_rng(0).normal(size=(3, 6, 5)).astype("float32")
    context[1, 3:] = 0
    expected = [
        plain_search(model, prompt, 5, 2, row[None]) for prompt, row in zip(PROMPTS, context, strict=True)
    ]

    assert generate(model, PROMPTS, 5, context=context, end_id=END, beam_size=2) == expected
    runs.clear()
    generate(model, PROMPTS, 5, context=context, beam_size=2)
    assert len(runs) == 1


def test_a_transformer_takes_its_source_as_the_context():
    model, sources = reference.randomize(toy_model(SIZE)), np.array([[4, 5, 3], [6, 3, 0], [3, 0, 0]])
    expected = [
        plain_search(model, prompt, 4, 1, row[None]) for prompt, row in zip(PROMPTS, sources, strict=True)
    ]
    assert generate(model, PROMPTS, 4, context=sources, end_id=END) == expected


@pytest.mark.parametrize(
    "options", [{"temperature": 1.0}, {"temperature": 0.5, "top_k": 3}, {"temperature": 2.0, "top_p": 0.6}]
)
def test_sampling_has_the_exact_distribution(model, options):
    def distribution(ids):
        logits = model(np.array([ids]))[0, -1].numpy() / options["temperature"]
        order = np.argsort(-logits)[: options.get("top_k")]
        shares = np.exp(reference.log_softmax(logits[order]))
        shares[np.cumsum(shares) - shares >= options.get("top_p", 1)] = 0
        return dict(zip(order.tolist(), shares / shares.sum(), strict=True))

    exact = {(a, b): p * q for a, p in distribution([5]).items() for b, q in distribution([5, a]).items()}
    counts = collections.Counter(map(tuple, generate(model, [[5]] * 8000, 2, seed=1, **options)))
    assert all(exact.get(pair) for pair in counts)
    for pair, share in exact.items():
        assert abs(counts[pair] / 8000 - share) <= 4.5 * (share / 8000) ** 0.5 + 1e-3


def test_a_seed_fixes_each_row_whatever_the_others_are_and_new_values_need_no_trace(model):
    first = generate(model, PROMPTS, 12, end_id=END, temperature=3.0, seed=5)
    trace = generation._last_traces[model][1]
    assert generate(model, PROMPTS[:2], 12, end_id=END, temperature=3.0, seed=5) == first[:2]
    assert generate(model, PROMPTS, 12, end_id=END, temperature=3.0, top_k=6, seed=6) != first
    assert generation._last_traces[model][1] is trace


def test_banned_ids_are_never_sampled(model):
    drawn = generate(model, [[5]] * 50, 6, banned_ids=[0, 2], temperature=9.0, seed=0)
    assert {token for row in drawn for token in row} == {1, 3, 4, 5, 6}


def test_a_model_whose_tokens_see_each_other_outside_attention_is_refused():
    model = language_model(keras.layers.SimpleRNN(8, return_sequences=True))
    with pytest.raises(InputError, match="other logits token by token"):
        generate(model, PROMPTS, 3)


def test_a_trace_does_not_keep_its_model_alive():
    model = language_model()
    generate(model, PROMPTS, 2)
    reference_to_model = weakref.ref(model)
    del model
    gc.collect()
    assert reference_to_model() is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompts": [[]]}, "none of them empty"),
        ({"prompts": [3, 4]}, "a list of lists"),
        ({"prompts": [[3, SIZE]]}, "`prompts` has an id outside"),
        ({"end_id": SIZE}, "`end_id` has an id outside"),
        ({"max_new_tokens": 0}, "max_new_tokens=0"),
        ({"top_k": 3}, "need a `temperature`"),
        ({"temperature": 1, "beam_size": 2}, "temperature=1 samples and beam_size=2"),
        ({"temprature": 1}, "no option 'temprature'"),
        ({"context": [[1, 2], [1], [1]]}, "differ in shape"),
        ({"context": np.zeros((2, 3))}, "one row for each of the 3 prompts"),
    ],
)
def test_bad_arguments(model, arguments, message):
    with pytest.raises(InputError, match=message):
        generate(model, **{"prompts": PROMPTS, "max_new_tokens": 3, **arguments})


def test_learned_positions_limit_the_length():
    model = language_model(**VARIANTS["learned"])
    assert np.shape(generate(model, PROMPTS, 37)) == (3, 37)
    with pytest.raises(InputError, match=r"41 tokens.*max_positions=40"):
        generate(model, PROMPTS, 38)
