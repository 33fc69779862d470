"""What every layer of this package shares, and the activations that it can name."""

import contextlib
from collections.abc import Callable, Collection
from typing import Any

import keras
from keras import ops

from keras_transformer.errors import InputError, require
from keras_transformer.keras_internals import child_layers
from keras_transformer.layers.projection import add_lora
from keras_transformer.options.base import Options
from keras_transformer.tensors import BACKEND, Shape, Tensor, sizes


class OptionsAsAttributes:
    """`layer.num_heads` reads `layer.options.num_heads` unless the layer has such an attribute itself."""

    def __getattr__(self, name: str) -> Any:
        if BACKEND == "torch":  # PyTorch keeps a layer's sublayers apart from its other attributes.
            with contextlib.suppress(AttributeError):
                return super().__getattr__(name)  # type: ignore[misc]
        options = vars(self).get("options")
        if options and name in options.declared():
            return getattr(options, name)
        return self.__getattribute__(name)  # This raises the usual AttributeError.


class Layer(OptionsAsAttributes, keras.layers.Layer):
    """A layer that stores its options, and hands on the mask and the shape of its first input."""

    def __init__(self, options: Options | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.options: Any = options
        self.supports_masking = True

    def enable_lora(self, rank: int) -> None:
        """Freeze this layer's weights, and give each of its projections a trainable update of low rank."""
        add_lora(self, rank)

    def compute_output_shape(self, input_shape: Shape = (), **build_shapes: Shape) -> Shape:
        """`Model.summary` calls this with the arguments of `build`, whatever their names."""
        return next(iter(build_shapes.values()), input_shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **(stored_values(self.options) if self.options else {})}

    def get_build_config(self) -> dict[str, Any] | None:
        """Keras stores whether this layer is frozen, but not whether the layers inside it are."""
        config, frozen = super().get_build_config(), frozen_parts(self)
        return {**config, "frozen": frozen} if config and frozen else config

    def build_from_config(self, config: dict[str, Any]) -> None:
        super().build_from_config(config)
        freeze_parts(self, (config or {}).get("frozen", ()))


def frozen_parts(layer: keras.Layer) -> list[str]:
    """The paths of the layers and weights inside `layer` that do not train."""
    return [path for path, part in _parts(layer).items() if not part.trainable]


def freeze_parts(layer: keras.Layer, paths: Collection[str]) -> None:
    """Put back what `frozen_parts` found, also where a layer that trains lies inside a frozen one."""
    if paths:
        for path, part in _parts(layer).items():
            part.trainable = path not in paths


def _parts(layer: keras.Layer) -> dict[str, Any]:
    """The layers and weights inside `layer` by their paths. Each layer comes before what it holds."""
    parts = {}
    for child in child_layers(layer):
        parts[child.name] = child
        parts |= {f"{child.name}/{path}": part for path, part in _parts(child).items()}
    inner = set(map(id, parts.values()))
    return parts | {weight.name: weight for weight in layer.weights if id(weight) not in inner}


def stored_values(options: Options) -> dict[str, Any]:
    """The options as plain values for `get_config`. Only an activation can be an object, so it is named."""
    values = options.values()
    if "activation" in values:
        function = get_activation(values["activation"])
        is_own = function in (gelu_tanh, silu)
        values["activation"] = function.__name__ if is_own else keras.activations.serialize(function)
    return values


def require_tensorflow_backend(subject: str = "`Translator`") -> None:
    if BACKEND != "tensorflow":
        raise InputError(
            f"{subject} needs Keras's TensorFlow backend, but Keras is using {BACKEND}. Run it in a process "
            'that has KERAS_BACKEND=tensorflow in its environment. `model.save("model.keras")` here and '
            '`keras.saving.load_model("model.keras")` there take a model along.'
        )


def require_sequences(**shapes: Shape) -> None:
    for name, shape in shapes.items():
        rule = "(batch, length, hidden_dim), with a known hidden_dim"
        require(len(shape) == 3 and shape[-1] is not None, f"{name}.shape", rule, tuple(shape))


def without_none(**arguments: Any) -> dict[str, Any]:
    """The arguments that are in use. Only those are passed on, so a user's layer need not accept others."""
    return {name: value for name, value in arguments.items() if value is not None}


def length_of(sequences: Tensor, axis: int = 1) -> Any:
    """A Python integer if the length is known while tracing, as in a decoding step, and else a tensor."""
    return sequences.shape[axis] or sizes(sequences)[axis]


def gelu_tanh(inputs: Tensor) -> Tensor:
    return keras.activations.gelu(inputs, approximate=True)


def silu(inputs: Tensor) -> Tensor:
    """Keras's own SiLU has a custom gradient, about which TensorFlow warns whenever an export is loaded."""
    return inputs * ops.sigmoid(inputs)


def get_activation(identifier: Any) -> Callable[[Tensor], Tensor]:
    try:
        function = gelu_tanh if identifier == "gelu_tanh" else keras.activations.get(identifier)
    except ValueError as error:
        raise InputError(
            f"`activation` must be a Keras activation or 'gelu_tanh'. Received: activation={identifier!r}"
        ) from error
    return silu if function is keras.activations.silu else function
