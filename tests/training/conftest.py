import functools

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray
from toys import toy_corpus, toy_model

from keras_transformer import make_dataset
from keras_transformer.callbacks import Validation
from keras_transformer.training.validation import ValidationScores


@pytest.fixture(scope="session")
def dataset(tokenizer):
    return make_dataset(toy_corpus(40), tokenizer, batch_tokens=70)


@pytest.fixture(scope="session")
def new_model(tokenizer):
    """`new_model(seed)` stands for the model of a new process. It has dropout, Muon and a fitted schedule.

    It is one model, set back to its start, so that the train step is traced only once.
    """
    options = {"dropout": 0.2, "token_dropout": 0.1, "recipe": "small_corpus"}
    model = toy_model(tokenizer.vocabulary_size, **options)
    model.compile(jit_compile=False)
    model.optimizer.build(model.trainable_variables)
    start = functools.cache(lambda seed: toy_model(tokenizer.vocabulary_size, seed, **options).get_weights())

    def new(seed=0):
        model.set_weights(start(seed))
        model.step, model.dropout_seed = 0, seed
        for variable in model.optimizer.variables:
            variable.assign(np.zeros(variable.shape))
        return model

    return new


@pytest.fixture
def scripted(tokenizer):
    """`scripted({step: (bleu, loss)})` is a `Validation` with those results. "average" is a step too."""

    def make(script, **options):
        class Scripted(Validation):
            def measure(self, weights=None):
                bleu, loss = script[self.model.step if weights is None else "average"]
                return ValidationScores(self.model.step, bleu, 0.0, loss), ["Hund."]

        return Scripted([("Dog.", "Hund.")], tokenizer, **options)

    return make


@pytest.fixture
def read_events():
    """`read_events(folder)[tag]` is a list of (step, value), as TensorBoard's own reader sees them."""

    def read(folder):
        events = EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()
        return {
            tag: [(event.step, make_ndarray(event.tensor_proto).tolist()) for event in events.Tensors(tag)]
            for tag in events.Tags()["tensors"]
        }

    return read
