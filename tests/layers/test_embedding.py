import keras
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

from keras_transformer.layers import SinusoidalPositionalEmbedding

IDS = np.array([[3, 1, 4, 0], [2, 6, 0, 0]])


def table_of(layer):
    layer.build()
    return layer.embeddings.numpy()


@pytest.mark.parametrize("hidden_dim", [8, 7])
def test_equals_the_paper(hidden_dim):
    layer = SinusoidalPositionalEmbedding(9, hidden_dim)
    table = table_of(layer)
    assert_allclose(layer(IDS), [reference.embed(table, row) for row in IDS], atol=1e-5)


@pytest.mark.parametrize("outside", [-1, 9])
def test_an_id_outside_the_vocabulary_never_reads_another_row(outside):
    layer, ids = SinusoidalPositionalEmbedding(9, 8), np.where(IDS == 4, outside, IDS)
    if keras.backend.backend() == "jax":  # It cannot raise an error for the values of a tensor.
        assert_array_equal(np.isnan(layer(ids)).all(-1), IDS == 4)
    else:
        with pytest.raises(Exception, match=r"out of range|is not in \[0, 9\)"):
            layer(ids)


@pytest.mark.parametrize("hidden_dim", [8, 9])
def test_fairseq_layout(hidden_dim):
    layer = SinusoidalPositionalEmbedding(9, hidden_dim, position_layout="fairseq")
    tokens = table_of(layer)[IDS] * hidden_dim**0.5
    angles = np.outer([2, 3, 4, 5], np.geomspace(1, 1e-4, 4))
    signal = np.hstack([np.sin(angles), np.cos(angles), np.zeros((4, hidden_dim - 8))])
    assert_allclose(layer(IDS), tokens + signal, atol=1e-5)


def test_marian_layout_and_zero_padding():
    layer = SinusoidalPositionalEmbedding(9, 8, 6, "halves", zero_padding_embedding=True)
    tokens = table_of(layer)[IDS] * 8**0.5 * (IDS != 6)[..., None]
    signal = reference.positional_encoding(4, 8)
    outputs = layer(IDS)
    assert_allclose(outputs, tokens + np.hstack([signal[:, 0::2], signal[:, 1::2]]), atol=1e-5)
    assert_array_equal(layer.compute_mask(IDS), IDS != 6)


def test_positions_can_restart():
    layer = SinusoidalPositionalEmbedding(9, 8)
    packed = layer(np.array([[3, 1, 2, 6]]), np.array([[0, 1, 0, 1]]))
    assert_allclose(np.reshape(packed, (2, 2, 8)), layer(IDS[:, :2]))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("mixed_bfloat16", 0.03)])
def test_positions_have_no_limit_and_large_ids_are_not_rounded(dtype, tolerance):
    layer, ids = SinusoidalPositionalEmbedding(1000, 4, dtype=dtype), np.full(5000, 999)
    expected = reference.embed(table_of(layer), ids)
    assert_allclose(
        keras.ops.cast(layer(ids[None].astype("float32"))[0], "float32"), expected, atol=tolerance
    )


def test_scaled_embeddings_start_with_unit_variance():
    assert np.std(table_of(SinusoidalPositionalEmbedding(1000, 64)) * 8) == pytest.approx(1, abs=0.02)
