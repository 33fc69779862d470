"""A batch in parts gives the update of the whole batch."""

import keras
import numpy as np
import pytest
from toys import toy_model


def one_step(parts, **options):
    """Rows of very different lengths, so that a mean of the parts' means would be wrong."""
    generator = np.random.default_rng(0)
    is_real = np.arange(9) < np.array([9, 9, 8, 2, 1, 1, 3])[:, None]
    source, target, labels = generator.integers(1, 30, (3, 7, 9)) * is_real
    model = toy_model(30)
    before = model.get_weights()
    model.compile(keras.optimizers.SGD(1.0), accumulation_steps=parts, **options)
    logs = model.train_on_batch((source, target), labels, return_dict=True)
    update = np.concatenate(
        [np.ravel(new - old) for new, old in zip(model.get_weights(), before, strict=True)]
    )
    assert (model.last_step().tokens, int(model.optimizer.iterations)) == (33, 1)
    return update, [logs["loss"], logs["accuracy"], *model.last_step()]


@pytest.mark.parametrize(
    ("parts", "options"), [(3, {"jit_compile": True}), (2, {"run_eagerly": True}), (9, {"run_eagerly": True})]
)
def test_parts_equal_the_whole(parts, options):
    expected_update, expected_logs = one_step(1, run_eagerly=True)
    update, logs = one_step(parts, **options)
    assert np.abs(expected_update).max() > 0.05
    np.testing.assert_allclose(update, expected_update, atol=1e-5)
    np.testing.assert_allclose(logs, expected_logs, rtol=1e-4)
