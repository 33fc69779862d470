import pytest
from toys import toy_model

from keras_transformer import InputError
from keras_transformer.training.run import freeze


def test_a_pattern_matches_whole_names_and_must_leave_something_to_train():
    model = toy_model(20, num_decoder_layers=2)
    freeze(model, ["embedding", "encoder/", "*/block_1"])
    assert {id(weight) for weight in model.trainable_weights} == {
        id(weight) for name, weight in model.named_weights().items() if name.startswith("decoder/block_0/")
    }
    with pytest.raises(InputError, match="'decoder/block', but the model has no such layer"):
        freeze(model, ["decoder/block"])
    with pytest.raises(InputError, match="no weight to train"):
        freeze(model, ["decoder"])
