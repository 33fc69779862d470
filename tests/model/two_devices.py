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
results = {}


def build(strategy, optimizer, jit_compile=False, **options):
    with strategy.scope():
        model = toy_model(tokenizer.vocabulary_size, **options)
        model.compile(optimizer(), jit_compile=jit_compile)
    return model, make_dataset(corpus, tokenizer, batch_tokens=width * 8 // strategy.num_replicas_in_sync)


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
    results[f"logs_{name}"] = [*history["loss"], *history["accuracy"], *model.last_step()]
    results[f"evaluate_{name}"] = model.evaluate(make_dataset(corpus, tokenizer, batch_tokens=70), verbose=0)

    model, dataset = build(strategy, lambda: Muon(0.003, weight_decay=0.1))
    model.fit(dataset, steps_per_epoch=3, verbose=0)
    results[f"muon_{name}"] = matrices(model)

model, dataset = build(two, lambda: Muon(0.003), jit_compile=True, dropout=0.2, dtype="mixed_float16")
model.fit(dataset, steps_per_epoch=6, verbose=0, callbacks=[Checkpoints(folder / "run", every=4)])
results["unbroken"], results["second_replica"] = flat(model), flat(model, 1)
(folder / "run/checkpoints/step-00000006").rename(folder / "lost")
model.fit(dataset, steps_per_epoch=6, verbose=0, callbacks=[Checkpoints(folder / "run", every=4)])
results["resumed"] = flat(model, 1)
np.savez(folder / "results.npz", **results)
