"""Registering this package's classes with Keras, whose backend must be TensorFlow."""

import keras

from keras_transformer.errors import InputError

serializable = keras.saving.register_keras_serializable(package="keras_transformer")


def require_tensorflow_backend() -> None:
    if (backend := keras.backend.backend()) != "tensorflow":
        raise InputError(
            f"keras_transformer needs Keras's TensorFlow backend, but Keras is using {backend}. "
            "Set KERAS_BACKEND=tensorflow in the environment before Keras is imported."
        )
