"""Building a model again from a description, which may name a user's subclass but never imports one."""

from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_transformer.errors import InputError
from keras_transformer.keras_internals import all_layers, kernel_without_lora, with_zero_weights
from keras_transformer.layers.projection import Int8Weights, Projection
from keras_transformer.model.transformer import Transformer
from keras_transformer.options.model import ModelOptions
from keras_transformer.tensors import Tensor

_NOT_ARCHITECTURE = ("name", "trainable", "dtype", "frozen", "format_version")


class RebuildError(InputError):
    """A model needs code that is not at hand. Its files are intact, so no older checkpoint replaces it."""


class Description(NamedTuple):
    """All but the weights of a model."""

    architecture: dict[str, Any]  # The constructor's arguments.
    model_class: str | None = None  # The name of a subclass of `Transformer`.
    custom_layers: tuple[str, ...] = ()  # The classes inside it that are not this package's.

    @classmethod
    def of(cls, model: Transformer) -> "Description":
        arguments = {
            name: value for name, value in model.get_config().items() if name not in _NOT_ARCHITECTURE
        }
        name = None if type(model) is Transformer else keras.saving.get_registered_name(type(model))
        return cls(arguments, name, custom_layers(model))

    def build(
        self, model_class: type[Transformer] | None = None, dtype: str = "float32", blank: bool = False
    ) -> Transformer:
        """A model with new weights. It is of the described class, or it is refused by name.

        A `blank` model is one whose weights are about to be set. Drawing random ones takes longer than
        loading them, so it starts with zeros, unless a subclass's constructor might need their values.
        """
        model_class = model_class or _find_class(self.model_class)
        arguments = {**self.architecture, "lora_rank": None, "dtype": dtype}
        if blank and model_class is Transformer:
            model = with_zero_weights(lambda: Transformer.from_config(arguments))
        else:
            model = _construct(model_class, arguments)
        model.build_added_layers()
        if rank := self.architecture.get("lora_rank"):
            model.enable_lora(rank)
        if missing := sorted(set(self.custom_layers) - set(custom_layers(model))):
            raise RebuildError(
                f"The model has layers of the class {', '.join(missing)}, which {model_class.__name__} does "
                "not create, so it cannot be built again. Create them in a subclass of Transformer."
            )
        return model


def float32_copy(model: Transformer, plain: bool = False) -> Transformer:
    """A copy on one device, which is checked to compute the same. A `plain` one has neither int8 nor LoRA."""
    description = Description.of(model)
    weights = plain_weights(model) if plain else weights_of(model)
    try:
        if plain:
            description.architecture["lora_rank"] = None
        copy = description.build(type(model))
        match_form(copy, weights, weights.__getitem__)
        if copy.named_weights().keys() != weights.keys():
            raise KeyError(min(copy.named_weights().keys() ^ weights.keys()))
        assign_weights(copy, weights)
        ids = sample_ids(min(model.vocabulary_size, model.target_vocabulary_size))
        differs = logits_differ(model((ids, ids)), copy((ids, ids)), model)
    except RebuildError:
        raise
    except (KeyError, AttributeError, ValueError) as error:
        raise _not_rebuilt(model, f"{type(error).__name__} {error}") from error
    # Half precision may take a stock model's logits further from float32's than any fixed bound.
    if differs and (is_customized(model) or model.compute_dtype == "float32"):
        raise _not_rebuilt(model, "the copy computes other logits")
    return copy


def sample_ids(vocabulary_size: int) -> Tensor:
    """One row of three tokens, on which to compare two ways of running a model."""
    return ops.convert_to_tensor([[2, 3, 1]], "int32") * (vocabulary_size - 1) // 3


def logits_differ(first: Tensor, second: Tensor, model: Any) -> bool:
    """Whether they differ by more than the rounding of the type in which `model` computes."""
    share = 0.01 if getattr(model, "compute_dtype", "float32") == "float32" else 0.2
    return bool(ops.max(abs(first - second)) > share * ops.std(first))


def _not_rebuilt(model: Transformer, reason: str) -> RebuildError:
    return RebuildError(
        f"This {type(model).__name__} cannot be built again from its `get_config()` ({reason}). Make every "
        "change in a subclass, give its layers names, and add its arguments to `get_config`."
    )


def custom_layers(model: keras.Layer) -> tuple[str, ...]:
    classes = {type(layer) for layer in all_layers(model) if layer is not model}
    foreign = (each for each in classes if not each.__module__.startswith("keras_transformer."))
    return tuple(sorted(map(keras.saving.get_registered_name, foreign)))


def overridden(model: Transformer, *methods: str) -> list[str]:
    """Those of the named methods that the model's class has replaced."""
    return [name for name in methods if getattr(type(model), name) is not getattr(Transformer, name)]


def is_customized(model: keras.Model) -> bool:
    """Whether any of the model's code is a user's."""
    return type(model) is not Transformer or bool(custom_layers(model))


def weights_of(model: Any) -> dict[str, np.ndarray]:
    """The values of anything that has `named_weights`."""
    return {name: np.ascontiguousarray(weight.numpy()) for name, weight in model.named_weights().items()}


def assign_weights(model: Transformer, weights: Mapping[str, np.ndarray]) -> None:
    """Set the weights that `weights` names. The model must have them all."""
    named = model.named_weights()
    for name, value in weights.items():
        named[name].assign(value)


def match_form(model: Transformer, names: Container[str], read: Callable[[str], np.ndarray]) -> None:
    """Give int8 and LoRA to those layers of `model` that have them in stored weights with these `names`."""
    name_of = {id(weight): name for name, weight in model.named_weights().items()}
    for layer in all_layers(model):
        if isinstance(layer, Projection):
            kernel = name_of[id(kernel_without_lora(layer))]
            factor = kernel.removesuffix("kernel") + "lora_kernel_a"
            layer.take_form(f"{kernel}_scale" in names, read(factor).shape[1] if factor in names else None)
        elif isinstance(layer, Int8Weights) and f"{name_of[id(layer.weights[0])]}_scale" in names:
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
    return float32_copy(model, plain=True)


def _find_class(name: str | None) -> type[Transformer]:
    if name is None:
        return Transformer
    registered = keras.saving.get_registered_object(name)
    imported = [each for each in _subclasses(Transformer) if keras.saving.get_registered_name(each) == name]
    if registered in imported or len(imported) == 1:
        return registered if registered in imported else imported[0]
    raise RebuildError(
        f"The model is a {name}, a subclass of Transformer. Import that class before loading the model, and "
        "decorate it with `keras.saving.register_keras_serializable()`. Loading never imports it for you."
    )


def _subclasses(parent: Any) -> Iterator[Any]:
    for child in parent.__subclasses__():
        yield child
        yield from _subclasses(child)


def _construct(model_class: type[Transformer], arguments: dict[str, Any]) -> Transformer:
    try:
        return model_class.from_config(arguments)
    except TypeError:
        if model_class is Transformer:
            raise
    # The subclass fixes some arguments itself. `float32_copy` tells whether this is the same model.
    model = model_class.__new__(model_class)
    Transformer.__init__(model, **ModelOptions.among(arguments), dtype=arguments["dtype"])
    return model
