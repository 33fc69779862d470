"""`generate`, against searches that run the model on whole sequences."""

import collections
import gc
import weakref

import keras
import numpy as np
import pytest
import reference
from toys import VARIANTS, toy_model

from keras_transformer import InputError, generate, layers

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
        inputs = np.array([[*prompt, *ids, *[END] * 12][:12]])  # JAX compiles for each length.
        return keras.ops.convert_to_numpy(model((*context, inputs) if context else inputs))[
            0, len(prompt) + len(ids) - 1
        ]

    (_, ids), *_ = reference.beam_search(next_logits, END, [], limit, beam_size, 0.6)
    return [token for token in ids if token != END]


@pytest.mark.parametrize(("variant", "beam_size"), [("learned", 1), ("rotary", 2), ("relative", 3)])
def test_prompts_of_different_lengths_equal_a_search_without_a_cache(variant, beam_size):
    """The padding token may be generated too, and is then masked as it is in a whole sequence."""
    model = language_model(**VARIANTS[variant])
    expected = [plain_search(model, prompt, 9, beam_size) for prompt in PROMPTS]
    assert generate(model, PROMPTS, 9, end_id=END, beam_size=beam_size) == expected


def test_an_encoder_decoder_over_frames_encodes_only_once(tf):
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
    with pytest.raises(InputError, match="one row for each of the 3 prompts"):
        generate(model, PROMPTS, 4, context=sources[:2])


@pytest.mark.parametrize(
    "options", [{"temperature": 1.0}, {"temperature": 0.5, "top_k": 3}, {"temperature": 2.0, "top_p": 0.6}]
)
def test_sampling_has_the_exact_distribution(model, options):
    def distribution(ids):
        logits = keras.ops.convert_to_numpy(model(np.array([ids])))[0, -1] / options["temperature"]
        order = np.argsort(-logits)[: options.get("top_k")]
        shares = np.exp(reference.log_softmax(logits[order]))
        shares[np.cumsum(shares) - shares >= options.get("top_p", 1)] = 0
        return dict(zip(order.tolist(), shares / shares.sum(), strict=True))

    exact = {(a, b): p * q for a, p in distribution([5]).items() for b, q in distribution([5, a]).items()}
    counts = collections.Counter(map(tuple, generate(model, [[5]] * 8000, 2, seed=1, **options)))
    assert all(exact.get(pair) for pair in counts)
    for pair, share in exact.items():
        assert abs(counts[pair] / 8000 - share) <= 4.5 * (share / 8000) ** 0.5 + 1e-3


def test_a_seed_fixes_each_row_whatever_the_others_are_and_new_values_need_no_trace(model, monkeypatch):
    first = generate(model, PROMPTS, 12, end_id=END, temperature=3.0, seed=5)
    monkeypatch.setattr("keras_transformer.engines.probing.ProbedModel.__init__", None)
    assert generate(model, PROMPTS[:2], 12, end_id=END, temperature=3.0, seed=np.int32(5)) == first[:2]
    assert generate(model, PROMPTS, 12, end_id=END, temperature=3.0, top_k=6, seed=6) != first


def test_a_later_call_follows_new_weights():
    model = language_model()
    first = generate(model, PROMPTS, 3, end_id=END)
    reference.randomize(model, seed=1, deviation=0.4)
    assert first != generate(model, PROMPTS, 3, end_id=END) == [plain_search(model, p, 3, 1) for p in PROMPTS]


def test_a_long_continuation_is_what_the_whole_sequence_predicts(model):
    """The cache has to grow several times. A draw among the two likeliest keeps the text varied."""
    (ids,) = generate(model, [[5]], 150, temperature=9.0, top_k=2, seed=0)
    logits = keras.ops.convert_to_numpy(model(np.array([[5, *ids[:-1]]])))[0]
    assert len(set(ids)) > 3 and (logits[range(150), ids] >= np.sort(logits)[:, -2] - 1e-4).all()


def test_banned_ids_are_never_sampled(model):
    drawn = generate(model, [[5]] * 50, 6, banned_ids=[0, 2], temperature=9.0, seed=0)
    assert {token for row in drawn for token in row} == {1, 3, 4, 5, 6}


def stock_language_model(length=None, activation=None, use_causal_mask=True):
    """Keras's own layers, with a table of 12 positions."""

    class Positions(keras.layers.Embedding):
        def call(self, ids):
            return super().call(keras.ops.arange(keras.ops.shape(ids)[1])[None])

    keras.utils.set_random_seed(0)
    ids = keras.Input((length,), dtype="int32")
    hidden = keras.layers.Embedding(SIZE, 8)(ids) + Positions(12, 8)(ids)
    hidden += keras.layers.MultiHeadAttention(2, 4)(hidden, hidden, use_causal_mask=use_causal_mask)
    model = keras.Model(ids, keras.layers.Dense(SIZE, activation)(hidden))
    return reference.randomize(model, deviation=0.6)


@pytest.mark.parametrize("options", [{}, {"length": 12, "activation": "softmax"}])
def test_keras_own_layers_rerun_the_prefix_up_to_their_last_position(options):
    plain, model = stock_language_model(), stock_language_model(**options)
    expected = [plain_search(plain, prompt, 9, 3) for prompt in PROMPTS]
    assert generate(model, PROMPTS, 9, end_id=END, beam_size=3) == expected
    with pytest.raises(InputError, match="reads at most 12 tokens"):
        generate(model, PROMPTS, 10, beam_size=3)


def test_a_model_whose_tokens_see_each_other_outside_attention_reruns_the_prefix(caplog):
    model = language_model(keras.layers.Conv1D(8, 2, padding="causal"))
    assert generate(model, PROMPTS, 5, end_id=END) == [plain_search(model, ids, 5, 1) for ids in PROMPTS]
    assert "reads the whole prefix again" in caplog.text


def test_a_model_that_sees_later_tokens_is_refused():
    with pytest.raises(InputError, match=r"depend on later tokens.*use_causal_mask"):
        generate(stock_language_model(use_causal_mask=False), PROMPTS, 3)


def test_probabilities_give_the_samples_of_their_logits(model):
    softmax = keras.Model(model.input, keras.layers.Activation("softmax")(model.output))
    drawn = [generate(each, PROMPTS * 10, 6, temperature=0.7, seed=3) for each in (model, softmax)]
    assert drawn[0] == drawn[1]


def test_generating_inside_a_graph_can_be_exported(tmp_path, tf):
    module, sources = tf.Module(), np.array([[4, 5, 3], [6, 3, 0], [3, 0, 0]], "int32")
    module.model = model = reference.randomize(toy_model(SIZE), deviation=0.2)
    specs = tf.TensorSpec((None, None), tf.int32), tf.RaggedTensorSpec((None, None), tf.int32)

    @tf.function(input_signature=(*specs, tf.TensorSpec((), tf.int32), tf.TensorSpec(())))
    def sample(sources, prompts, count, temperature):
        return generate(model, prompts, count, context=sources, end_id=END, temperature=temperature)

    module.sample = sample
    tf.saved_model.save(module, tmp_path)
    loaded, prompts = tf.saved_model.load(tmp_path), tf.ragged.constant(PROMPTS)
    expected = [plain_search(model, ids, 5, 1, row[None]) for ids, row in zip(PROMPTS, sources, strict=True)]
    assert loaded.sample(sources, prompts, 5, 1e-4).to_list() == expected
    assert len({str(loaded.sample(sources, prompts, 9, 9.0).to_list()) for _ in range(3)}) == 3
    with pytest.raises(tf.errors.InvalidArgumentError, match="`prompts` has an id outside"):
        loaded.sample(sources, prompts + SIZE, 5, 1.0)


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
        ({"context": np.zeros((2, 3))}, "has 1 inputs, but it gets 2"),
    ],
)
def test_bad_arguments(model, arguments, message):
    with pytest.raises(InputError, match=message):
        generate(model, **{"prompts": PROMPTS, "max_new_tokens": 3, **arguments})


if keras.backend.backend() == "jax":

    def test_a_source_outside_the_vocabulary_is_refused_and_spoils_no_later_call():
        """The other backends raise errors of their own."""
        model, sources = toy_model(SIZE), np.array([[4, 5, 3], [6, 3, 0], [3, 0, 0]])
        for replaced in (4, 6):  # The first row is the one on which the model is tried.
            with pytest.raises(InputError, match="every id in `context`"):
                generate(model, PROMPTS, 2, context=np.where(sources == replaced, SIZE, sources))
            assert np.shape(generate(model, PROMPTS, 2, context=sources)) == (3, 2)


def test_learned_positions_limit_the_length():
    model = language_model(**VARIANTS["learned"])
    assert np.shape(generate(model, PROMPTS, 37)) == (3, 37)
    with pytest.raises(InputError, match=r"reads at most 40 tokens.*together be at most 41"):
        generate(model, PROMPTS, 38)
