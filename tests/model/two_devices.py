"""Trains on two logical CPU devices, which a process must ask for before its first op.

`test_distribution.py` runs this with a folder, where it leaves `results.npz`.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from toys import toy_corpus, toy_model

from keras_transformer import Tokenizer, make_dataset
from keras_transformer.callbacks import Checkpoints
from keras_transformer.optimizers import Muon
from keras_transformer.training.distribution import make_strategy

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
folder = Path(sys.argv[1])
two, one = make_strategy("mirrored"), make_strategy("none")
tokenizer = Tokenizer.load(folder)
corpus = toy_corpus(100)
width = max(side.shape[1] for side in make_dataset(corpus, tokenizer).element_spec[0])
results, exchanged = {}, []
reduce, batch_reduce = tf.distribute.CrossDeviceOps.reduce, tf.distribute.CrossDeviceOps.batch_reduce


def count(values):
    """Every exchange between the devices passes through here, whoever asks for it."""
    size = sum(tf.size(two.experimental_local_results(value)[0]) for value in values)
    tf.numpy_function(exchanged.append, [size], [])


def counted_reduce(self, operation, value, *arguments, **keywords):
    count([value])
    return reduce(self, operation, value, *arguments, **keywords)


def counted_batch_reduce(self, operation, pairs, *arguments, **keywords):
    count(value for value, _ in pairs)
    return batch_reduce(self, operation, pairs, *arguments, **keywords)


tf.distribute.CrossDeviceOps.reduce = counted_reduce
tf.distribute.CrossDeviceOps.batch_reduce = counted_batch_reduce


def build(strategy, optimizer, jit_compile=False, **options):
    with strategy.scope():
        model = toy_model(tokenizer.vocabulary_size, **options)
        model.compile(optimizer(), jit_compile=jit_compile)
    return model, make_dataset(corpus, tokenizer, batch_tokens=width * 8 // strategy.num_replicas_in_sync)


def exchanges_per_step(model, steps):
    """In multiples of the model's size, since the last call."""
    total = sum(exchanged)
    exchanged.clear()
    return total / steps / model.count_params()


def flat(model, replica=0):
    values = (model.distribute_strategy.experimental_local_results(weight.value) for weight in model.weights)
    return np.concatenate([np.ravel(copies[replica]) for copies in values])


def matrices(model):
    return np.concatenate([np.ravel(weight) for weight in model.get_weights() if weight.ndim == 2])


for name, strategy in (("two", two), ("one", one)):
    model, dataset = build(strategy, lambda: keras.optimizers.SGD(0.1, global_clipnorm=1.0))
    results["start"] = flat(model)
    history = model.fit(dataset, epochs=2, verbose=0).history
    results[f"sgd_{name}"] = flat(model)
    results[f"exchanges_sgd_{name}"] = exchanges_per_step(model, model.step)
    results[f"logs_{name}"] = [*history["loss"], *history["accuracy"], *model.last_step()]
    results[f"evaluate_{name}"] = model.evaluate(make_dataset(corpus, tokenizer, batch_tokens=70), verbose=0)

    model, dataset = build(strategy, lambda: Muon(0.003, weight_decay=0.1))
    model.fit(dataset, steps_per_epoch=3, verbose=0)
    results[f"muon_{name}"] = matrices(model)
    results[f"exchanges_muon_{name}"] = exchanges_per_step(model, 3)

model, dataset = build(two, lambda: Muon(0.003), jit_compile=True, dropout=0.2, dtype="mixed_float16")
long_pair = tuple(" ".join(side) for side in zip(*corpus[:12], strict=True))
dataset = make_dataset(
    [*toy_corpus(400), long_pair], tokenizer, batch_tokens=200, row_widths=2, upper_case=0.1
)
assert len(dataset.batches.layout.widths) == 2
model.fit(dataset, steps_per_epoch=6, verbose=0, callbacks=[Checkpoints(folder / "run", every=4)])
results["exchanges_scaled"] = exchanges_per_step(model, 6)
results["unbroken"], results["second_replica"] = flat(model), flat(model, 1)
(folder / "run/checkpoints/step-00000006").rename(folder / "lost")
model.fit(dataset, steps_per_epoch=6, verbose=0, callbacks=[Checkpoints(folder / "run", every=4)])
results["resumed"] = flat(model, 1)
np.savez(folder / "results.npz", **results)
