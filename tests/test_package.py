import json
import subprocess
import sys

import pytest

import keras_transformer

SCRIPT = """
import json, logging, os, pickle, random, signal, sys, warnings
import keras, numpy as np, tensorflow as tf

def state():
    return {
        "environment": dict(os.environ),
        "random": random.getstate(),
        "numpy": pickle.dumps(np.random.get_state()),
        "logging": (logging.root.level, list(logging.root.handlers), tf.get_logger().level),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "warnings": list(warnings.filters),
        "keras": (keras.config.floatx(), keras.config.dtype_policy().name),
        "tensorflow": (tf.config.optimizer.get_jit(), tf.config.threading.get_intra_op_parallelism_threads()),
    }

before = state()
import keras_transformer
from keras_transformer import layers
changed = [name for name, value in state().items() if value != before[name]]
tf.config.threading.set_inter_op_parallelism_threads(1)  # This fails once the runtime has started.
registered = list(keras.saving.get_custom_objects())

layers.Encoder(1, 2, 8)(layers.SinusoidalPositionalEmbedding(5, 4)(np.ones((1, 3))))
modules = list(sys.modules)

before = state()
keras_transformer.Translator, keras_transformer.make_dataset
later = [name for name, value in state().items() if value != before[name]]
print(json.dumps({"changed": changed + later, "registered": registered, "modules": modules}))
"""


@pytest.fixture(scope="module")
def new_process():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_importing_changes_no_global_state(new_process):
    assert new_process["changed"] == []


def test_the_layers_need_no_text_library(new_process):
    assert not {"tensorflow_text", "sentencepiece", "sacrebleu"} & set(new_process["modules"])


def test_a_bare_import_registers_every_class(new_process):
    names = {name.removeprefix("keras_transformer>") for name in new_process["registered"]}
    assert names >= set(keras_transformer.layers.__all__) - {"Cache", "scaled_dot_product_attention"}
    assert names >= {"Transformer", "SmoothedCrossEntropy", "TokenAccuracy", "Muon"}
    assert names >= {"InverseSquareRoot", "WarmupHoldDecay", "FittedSchedule"}


@pytest.mark.parametrize("name", keras_transformer.__all__)
def test_every_public_name_exists_and_is_documented(name):
    assert getattr(keras_transformer, name).__doc__
    assert name in dir(keras_transformer)


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(keras_transformer, "Transformers")
