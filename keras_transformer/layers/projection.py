"""The affine map `xW + b`, with its int8 and LoRA forms."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_transformer.errors import InputError, require, require_positive
from keras_transformer.keras_internals import all_layers, kernel_without_lora
from keras_transformer.layers.cache import active_ops
from keras_transformer.tensors import Tensor, add_bias, cast


class Int8Weights(keras.layers.Layer):
    """For subclasses of `Dense` and `Embedding`, whose matrix Keras can store as int8 with float scales.

    Only the weights are rounded. The arithmetic stays in floats, so `call` serves both forms.
    """

    def quantize(self, mode: str | None = None, type_check: bool = True, config: Any = None) -> None:
        mode = mode or getattr(config, "mode", None)
        require(mode == "int8", "mode", "'int8'", mode)
        with _quick_collections():
            super().quantize(mode, type_check=False, config=config)

    def quantized_call(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.call(*args, **kwargs)

    def load_own_variables(self, store: Any) -> None:
        """The configuration of an enclosing layer does not say that this one was quantised; its file does."""
        if "0" in store.keys() and store["0"].dtype == np.int8 and not self.quantization_mode:  # noqa: SIM118
            self.quantize("int8")
        super().load_own_variables(store)


@contextlib.contextmanager
def _quick_collections() -> Iterator[None]:
    """Keras collects garbage for each weight that it replaces, which takes a minute for a model.

    In this block the collector skips the objects that already exist.
    """
    if gc.get_freeze_count():  # The program has frozen some by itself, and they must stay so.
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@keras.saving.register_keras_serializable("keras_transformer")
class Projection(Int8Weights, keras.layers.Dense):
    """`keras.layers.Dense` without an activation."""

    def call(self, inputs: Tensor) -> Tensor:
        outputs = active_ops().project(inputs, kernel_without_lora(self).value)
        if self.quantization_mode:
            outputs = outputs / cast(self.kernel_scale.value, outputs.dtype)
        if self.lora_enabled:
            scale = self.lora_alpha / self.lora_rank
            narrow = active_ops().project(inputs, self.lora_kernel_a.value) * scale
            outputs = outputs + active_ops().project(narrow, self.lora_kernel_b.value)
        if self.bias is None:
            return outputs
        return add_bias(outputs, cast(self.bias.value, outputs.dtype))

    def save_own_variables(self, store: Any) -> None:
        """Keras would merge LoRA's update and load both factors as zeros, which can never train."""
        if self.lora_enabled:
            for weight in self.weights:
                store[weight.name] = weight
        else:
            super().save_own_variables(store)

    def load_own_variables(self, store: Any) -> None:
        names = set(store.keys())
        if "lora_kernel_a" not in names:
            factor = self.lora_kernel_a.numpy() if self.lora_enabled else None
            super().load_own_variables(store)
            if factor is not None:
                self.lora_kernel_a.assign(factor)
            return
        self.take_form("kernel_scale" in names, store["lora_kernel_a"].shape[1])
        for weight in self.weights:
            weight.assign(store[weight.name])

    def take_form(self, is_quantized: bool, lora_rank: int | None) -> None:
        """Create the weights that a stored projection has, if this one lacks them."""
        if is_quantized and not self.quantization_mode:
            self.quantize("int8")
        if lora_rank and not self.lora_enabled:
            self.enable_lora(lora_rank)

    def plain_kernel(self) -> np.ndarray:
        """The float32 matrix that has the same effect, without quantisation and with LoRA's update merged."""
        kernel = kernel_without_lora(self).numpy().astype(np.float32)
        if self.quantization_mode:
            kernel /= self.kernel_scale.numpy()
        if self.lora_enabled:
            update = self.lora_kernel_a.numpy() @ self.lora_kernel_b.numpy()
            kernel += update * self.lora_alpha / self.lora_rank
        return kernel


def inherited(owner: keras.Layer) -> dict[str, Any]:
    """The keywords that a layer hands on to the layers that it creates. Keras hands on neither by itself."""
    return {"dtype": owner.dtype_policy, "trainable": owner.trainable}


def add_projection(
    owner: keras.Layer, name: str, input_dim: Any, units: Any, is_output: bool = False
) -> Projection:
    """A built projection for `owner`, whose options say if it has a bias and if an output starts at zero."""
    initializer = "zeros" if is_output and owner.options.zero_init_output else "glorot_uniform"
    projection = Projection(
        units,
        use_bias=owner.options.use_bias,
        kernel_initializer=initializer,
        **inherited(owner),
        name=name,
    )
    projection.build((None, input_dim))
    return projection


def add_lora(layer: keras.Layer, rank: int) -> None:
    """Freeze all the weights in `layer`, and add to each projection a trainable product of two matrices."""
    require_positive(rank=rank)
    projections = [each for each in all_layers(layer) if isinstance(each, Projection)]
    if not projections:
        raise InputError(f"{layer.name} has no projections for LoRA. If it has not been called yet, call it.")
    if any(projection.lora_enabled for projection in projections):
        raise InputError(f"LoRA is already enabled on {layer.name}.")
    for weight in layer.weights:
        weight.trainable = False
    for projection in projections:
        projection.enable_lora(rank)
