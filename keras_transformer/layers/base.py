"""What every layer of this package shares."""

from typing import Any

import keras
import tensorflow as tf

from keras_transformer.errors import require

Shape = tuple[int | None, ...]

serializable = keras.saving.register_keras_serializable(package="keras_transformer")


class Layer(keras.layers.Layer):
    """A layer that hands on the mask and, unless it says otherwise, the shape of its first input."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def compute_output_shape(self, input_shape: Shape = (), **build_shapes: Shape) -> Shape:
        """`Model.summary` calls this with the arguments of `build`, whatever their names."""
        return next(iter(build_shapes.values()), input_shape)


def read(weight: keras.Variable, like: tf.Tensor) -> tf.Tensor:
    """A weight in the dtype of `like`. Keras autocasts only inside `call`, which decoding steps skip."""
    return tf.cast(tf.convert_to_tensor(weight.value), like.dtype)


def sizes(tensor: tf.Tensor) -> list[Any]:
    """The shape of a tensor: Python integers where they are known, so that they cost no graph op."""
    static = tensor.shape.as_list()
    if None not in static:
        return static
    dynamic = tf.unstack(tf.shape(tensor))
    return [run_time if size is None else size for size, run_time in zip(static, dynamic, strict=True)]


def require_positive(**arguments: object) -> None:
    for name, value in arguments.items():
        is_integer = hasattr(value, "__index__") and not isinstance(value, bool)
        require(is_integer and value > 0, name, "a positive integer", value)  # type: ignore[operator]


def require_rate(**arguments: object) -> None:
    for name, value in arguments.items():
        require(isinstance(value, int | float) and 0 <= value < 1, name, "at least 0 and below 1", value)


def require_sequences(**shapes: Shape) -> None:
    for name, shape in shapes.items():
        rule = "(batch, length, hidden_dim), with a known hidden_dim"
        require(len(shape) == 3 and shape[-1] is not None, f"{name}.shape", rule, tuple(shape))
