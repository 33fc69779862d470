"""The tensors of Hugging Face's `MarianMTModel`, put into a `Transformer`."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_transformer.convert.hub import Checkpoint, Settings
from keras_transformer.errors import InputError
from keras_transformer.layers import Decoder, Residual
from keras_transformer.layers.positions import sinusoids
from keras_transformer.model import Transformer

_SOURCE, _TARGET, _OUTPUT = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"
_SHARED, _BIAS = "shared.weight", "final_logits_bias"
_POSITIONS = ("encoder.embed_positions.weight", "decoder.embed_positions.weight")


def build_model(checkpoint: Checkpoint, config: Settings, architecture: dict[str, Any]) -> Transformer:
    """Every weight is set and every tensor is used, or the model is refused."""
    tensors = {name.removeprefix("model."): tensor for name, tensor in checkpoint.tensors().items()}
    _fill_tied_embeddings(tensors, config)
    size, hidden_dim = architecture["vocabulary_size"], architecture["hidden_dim"]
    tensors.setdefault(_BIAS, np.zeros((1, size)))

    def take(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in tensors:
            raise InputError(f"The weights in {checkpoint.folder} lack {name}, which config.json calls for.")
        tensor = tensors.pop(name).astype(np.float32, copy=False)
        if tensor.shape != shape:
            raise InputError(
                f"{name} in {checkpoint.folder} is {tensor.shape}, but config.json says {shape}."
            )
        if not np.isfinite(tensor).all():
            raise InputError(f"{name} in {checkpoint.folder} has values that are not finite.")
        return tensor

    for name in _POSITIONS:
        if name in tensors and not _is_sinusoidal(tensors.pop(name), hidden_dim):
            raise InputError(f"{name} in {checkpoint.folder} is not Marian's sinusoids, as it must be.")
    source, target, output = (take(name, (size, hidden_dim)) for name in (_SOURCE, _TARGET, _OUTPUT))
    model = Transformer(
        **architecture,
        tie_embeddings=np.array_equal(source, target) and np.array_equal(target, output),
        # Marian starts from zeros, but training in Hugging Face moves that row, and then uses it as it is.
        zero_padding_embedding=not target[architecture["padding_id"]].any(),
    )
    model.source_embedding.embeddings.assign(source)
    model.target_embedding.embeddings.assign(target)
    model.output_embeddings.assign(output)
    assert model.output_bias is not None
    model.output_bias.assign(take(_BIAS, (1, size))[0])
    for name, weight in _block_weights(model):
        weight.assign(take(name, tuple(weight.shape)[::-1]).T)  # PyTorch keeps matrices transposed.
    if tensors:
        raise InputError(f"The weights in {checkpoint.folder} hold {min(tensors)}, which config.json lacks.")
    return model


def _fill_tied_embeddings(tensors: dict[str, np.ndarray], config: Settings) -> None:
    """A file may hold a tied matrix under only one of its names."""
    shares = config.get("share_encoder_decoder_embeddings", True)
    ties = config.get("tie_word_embeddings", True)
    names = [*([_SHARED, _SOURCE] if shares else []), _TARGET, *([_OUTPUT] if ties else [])]
    if present := [name for name in names if name in tensors]:
        for name in names:
            tensors.setdefault(name, tensors[present[0]])
    tensors.pop(_SHARED, None)


def _is_sinusoidal(table: np.ndarray, hidden_dim: int) -> bool:
    """Older files store the positions, which we compute."""
    if table.shape[1:] != (hidden_dim,):
        return False
    rounding = 5e-4 if table.dtype == np.float16 else 2e-4
    expected = sinusoids(np.arange(len(table)), hidden_dim, "halves")
    return np.allclose(table.astype(np.float32), expected, rtol=0, atol=rounding)


def _block_weights(model: Transformer) -> Iterator[tuple[str, keras.Variable]]:
    for side, stack in (("encoder", model.encoder), ("decoder", model.decoder)):
        for index, block in enumerate(stack.blocks):
            layers = {
                **_attention_layers("self_attn", block.self_attention),
                "fc1": block.feed_forward.sublayer.expand,
                "fc2": block.feed_forward.sublayer.contract,
                "final_layer_norm": block.feed_forward.norm,
            }
            if isinstance(stack, Decoder):
                layers |= _attention_layers("encoder_attn", block.cross_attention)
            for name, layer in layers.items():
                weight, bias = layer.weights
                yield f"{side}.layers.{index}.{name}.weight", weight
                yield f"{side}.layers.{index}.{name}.bias", bias


def _attention_layers(name: str, residual: Residual) -> dict[str, keras.Layer]:
    return {
        f"{name}.q_proj": residual.sublayer.to_queries,
        f"{name}.k_proj": residual.sublayer.to_keys,
        f"{name}.v_proj": residual.sublayer.to_values,
        f"{name}.out_proj": residual.sublayer.to_outputs,
        f"{name}_layer_norm": residual.norm,
    }
