"""Activations by name: Keras's own, and the tanh form of GELU, for which Keras has no name."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.options.base import Options


def gelu_tanh(inputs: tf.Tensor) -> tf.Tensor:
    return keras.activations.gelu(inputs, approximate=True)


def silu(inputs: tf.Tensor) -> tf.Tensor:
    """Keras's has a custom gradient, about which TensorFlow would warn whenever an export is loaded."""
    return inputs * tf.sigmoid(inputs)


def get_activation(identifier: Any) -> Callable[[tf.Tensor], tf.Tensor]:
    try:
        function = gelu_tanh if identifier == "gelu_tanh" else keras.activations.get(identifier)
    except ValueError as error:
        raise InputError(
            f"`activation` must be a Keras activation or 'gelu_tanh'. Received: activation={identifier!r}"
        ) from error
    return silu if function is keras.activations.silu else function


def stored_values(options: Options) -> dict[str, Any]:
    """The options as `get_config` gives them. An activation is the only one that may be an object."""
    values = options.values()
    if "activation" in values:
        function = get_activation(values["activation"])
        is_own = function in (gelu_tanh, silu)
        values["activation"] = function.__name__ if is_own else keras.activations.serialize(function)
    return values
