"""Trains the model in a folder, under the backend that the environment names, on batches of `make_dataset`.

`test_between_backends.py` runs this, and reads the files that it leaves there.
"""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from toys import toy_corpus

import keras_transformer as kt

INPUTS = np.array([[5, 6, 7, 3], [9, 3, 0, 0]]), np.array([[2, 7, 5], [2, 8, 4]])
EARLY = 5


def train(folder, name, stop_early):
    """Save the model after a few steps, while rounding has not yet led the backends apart."""
    model = keras.saving.load_model(folder / "start.keras")
    dataset = kt.make_dataset(toy_corpus(4000), kt.Tokenizer.load(folder), batch_tokens=300)

    class SaveEarly(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if self.model.step == EARLY:
                self.model.save(folder / f"{name}.keras")
                np.save(folder / name, keras.ops.convert_to_numpy(self.model(INPUTS)))
                self.model.stop_training = stop_early

    model.fit(dataset, epochs=8, callbacks=[SaveEarly()], verbose=0)
    return model, dataset


def ragged_results(model):
    """The loss and the first logits, from a dataset whose rows are ragged."""
    source, target = (tf.RaggedTensor.from_tensor(ids, padding=0) for ids in INPUTS)
    dataset = tf.data.Dataset.from_tensors(({"source_ids": source, "target_ids": target}, target))
    return [model.evaluate(dataset, verbose=0)[0], *model.predict(dataset, verbose=0)[1, 0].tolist()]


def refusals(model, folder):
    tokenizer = kt.Tokenizer.load(folder)
    for make in (
        lambda: kt.Translator(model, tokenizer),
        lambda: kt.train(train=folder / "corpus.tsv", output=folder / "run"),
        lambda: kt.import_pretrained(folder),
        lambda: kt.callbacks.Checkpoints(folder / "run"),
        lambda: model.export(folder / "export"),
    ):
        try:
            make()
            yield "Not refused."
        except kt.InputError as error:
            yield str(error)


if __name__ == "__main__":
    folder, backend = Path(sys.argv[1]), keras.backend.backend()
    model, dataset = train(folder, backend, stop_early=backend != "jax")
    facts = {"refusals": list(refusals(model, folder)), "rows": dataset.element_spec[1].shape[0]}
    facts["ragged"] = ragged_results(keras.saving.load_model(folder / "start.keras"))
    if backend == "jax":
        model.save(folder / "trained.keras")
        with keras.distribution.DataParallel().scope():
            shared, _ = train(folder, "devices", stop_early=True)
        facts["devices"] = len(shared.weights[0].value.devices())
    (folder / f"{backend}.json").write_text(json.dumps(facts))
