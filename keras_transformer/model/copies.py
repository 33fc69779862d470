"""Building a model again from a description, which may name a user's subclass but never imports one."""

from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.keras_internals import all_layers, kernel_without_lora
from keras_transformer.layers.projection import Int8Weights, Projection
from keras_transformer.model.transformer import Transformer

_KERAS_KEYS = ("name", "trainable", "dtype", "format_version")


class UnknownClassError(InputError):
    """A stored model needs a class that this process lacks. It is not damaged, so nothing may fall back."""


class Description(NamedTuple):
    """All but the weights of a model."""

    architecture: dict[str, Any]  # The constructor's arguments.
    model_class: str | None = None  # The name of a subclass of `Transformer`.
    custom_layers: tuple[str, ...] = ()  # The classes inside it that are not this package's.

    @classmethod
    def of(cls, model: Transformer) -> "Description":
        arguments = {name: value for name, value in model.get_config().items() if name not in _KERAS_KEYS}
        name = None if type(model) is Transformer else keras.saving.get_registered_name(type(model))
        return cls(arguments, name, custom_layers(model))

    def build(self, model_class: type[Transformer] | None = None, dtype: str = "float32") -> Transformer:
        """A model with new weights. It is of the described class, or it is refused by name."""
        model_class = model_class or _find_class(self.model_class)
        if model_class is Transformer:
            model = Transformer(**self.architecture, dtype=dtype)
        else:
            model = _build_subclass(model_class, {**self.architecture, "dtype": dtype})
        if missing := sorted(set(self.custom_layers) - set(custom_layers(model))):
            raise UnknownClassError(
                f"The model has layers of the class {', '.join(missing)}, which {model_class.__name__} does "
                "not create, so it cannot be built again. Create them in a subclass of Transformer."
            )
        return model


def custom_layers(model: keras.Layer) -> tuple[str, ...]:
    classes = {type(layer) for layer in all_layers(model) if layer is not model}
    foreign = (each for each in classes if not each.__module__.startswith("keras_transformer."))
    return tuple(sorted(map(keras.saving.get_registered_name, foreign)))


def is_customized(model: Transformer) -> bool:
    """Whether any of the model's code is a user's."""
    return type(model) is not Transformer or bool(custom_layers(model))


def weights_of(model: Transformer) -> dict[str, np.ndarray]:
    return {name: np.ascontiguousarray(weight.numpy()) for name, weight in model.named_weights().items()}


def assign_weights(model: Transformer, weights: Mapping[str, np.ndarray]) -> None:
    """Set the weights that `weights` names. The model must have them all."""
    named = model.named_weights()
    for name, value in weights.items():
        named[name].assign(value)


def quantize_to_match(model: Transformer, weight_names: Container[str]) -> None:
    """Quantise those layers of `model` for which a stored model has scales."""
    for layer in all_layers(model):
        if isinstance(layer, Int8Weights):
            matrix = layer.weights[0].path.split(f"{model.name}/", 1)[-1]
            if f"{matrix}_scale" in weight_names:
                layer.quantize("int8")


def plain_weights(model: Transformer) -> dict[str, np.ndarray]:
    """The weights of a model that computes the same without quantisation and without LoRA."""
    replaced: dict[int, np.ndarray | None] = {}
    for layer in all_layers(model):
        if isinstance(layer, Projection):
            replaced |= {id(weight): None for weight in layer.weights if weight is not layer.bias}
            replaced[id(kernel_without_lora(layer))] = layer.plain_kernel()
        elif hasattr(layer, "plain_embeddings"):
            table, *scales = layer.weights
            replaced |= {id(table): layer.plain_embeddings(), **dict.fromkeys(map(id, scales))}
    values = {
        name: replaced[id(weight)] if id(weight) in replaced else weight.numpy()
        for name, weight in model.named_weights().items()
    }
    return {name: value for name, value in values.items() if value is not None}


def plain_model(model: Transformer) -> Transformer:
    """The model in float32, on one device, and with LoRA's update merged: itself, if it already is that."""
    projections = [layer for layer in all_layers(model) if isinstance(layer, Projection)]
    is_plain = not any(layer.quantization_mode or layer.lora_enabled for layer in projections)
    if (
        is_plain
        and model.dtype_policy.name == "float32"
        and model.distribute_strategy.num_replicas_in_sync == 1
    ):
        return model
    description = Description.of(model)
    copy = description._replace(architecture={**description.architecture, "lora_rank": None}).build(
        type(model)
    )
    assign_weights(copy, plain_weights(model))
    return copy


def _find_class(name: str | None) -> type[Transformer]:
    if name is None:
        return Transformer
    registered = keras.saving.get_registered_object(name)
    imported = [each for each in _subclasses(Transformer) if keras.saving.get_registered_name(each) == name]
    if registered in imported or len(imported) == 1:
        return registered if registered in imported else imported[0]
    raise UnknownClassError(
        f"The model is a {name}, a subclass of Transformer. Import that class before loading the model, and "
        "decorate it with `keras.saving.register_keras_serializable()`. Loading never imports it for you."
    )


def _subclasses(parent: Any) -> Iterator[Any]:
    for child in parent.__subclasses__():
        yield child
        yield from _subclasses(child)


def _build_subclass(model_class: type[Transformer], config: dict[str, Any]) -> Transformer:
    try:
        model = model_class.from_config(config)
    except TypeError as error:
        raise UnknownClassError(
            f"{model_class.__name__} cannot be built again from its `get_config()`: {error}. Its constructor "
            "must take Transformer's arguments, and `get_config` must add its own."
        ) from error
    ids = np.zeros((1, 1), np.int32)
    model((ids, ids))  # A subclass may have layers that build in their first call.
    return model
