"""Our weights and vocabulary in the format of CTranslate2, written through its own specifications."""

from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from keras_transformer.data.tokenizer import Tokenizer
from keras_transformer.decoding.options import SearchOptions
from keras_transformer.decoding.selection import IMPOSSIBLE
from keras_transformer.errors import InputError, require
from keras_transformer.files import StrPath, atomic_folder
from keras_transformer.layers import Decoder, Encoder, Residual, SinusoidalPositionalEmbedding
from keras_transformer.layers.embedding import sinusoids
from keras_transformer.layers.normalization import EPSILON, LayerNorm
from keras_transformer.layers.projection import Projection
from keras_transformer.model import Transformer
from keras_transformer.storage.model_folder import Stored

QUANTIZATIONS = ("float32", "int8")
# Keras's names, and those of `ctranslate2.specs.Activation`.
_ACTIVATIONS = {"relu": "RELU", "silu": "SWISH", "gelu": "GELU", "tanh": "Tanh", "sigmoid": "Sigmoid"}


def export_ctranslate2(stored: Stored, folder: StrPath, quantization: str | None = None) -> Path:
    """Write a new folder that `ctranslate2.Translator` opens, with the tokenizer's files in it."""
    require(quantization in (None, *QUANTIZATIONS), "quantization", f"in {QUANTIZATIONS}", quantization)
    model, tokenizer, options = stored
    if not all(np.isfinite(weight.numpy()).all() for weight in model.weights):
        raise InputError("The model has weights that are not finite, so it is not exported.")
    spec = _empty_spec(model)
    with atomic_folder(folder) as staging:
        positions = max(_longest_sequence(options), _longest_sequence(SearchOptions()))
        _set_stack(spec.encoder, model.encoder)
        _set_stack(spec.decoder, model.decoder)
        _set_embedding(spec.encoder, spec.encoder.embeddings[0], model.source_embedding, positions)
        _set_embedding(spec.decoder, spec.decoder.embeddings, model.target_embedding, positions)
        _set_output(spec.decoder.projection, model, tokenizer)
        _set_vocabulary(spec, tokenizer)
        spec.validate()
        spec.optimize(quantization)
        spec.save(str(staging))
        tokenizer.save(staging)
    return Path(folder)


def _import_specs() -> ModuleType:
    try:
        from ctranslate2 import specs
    except ImportError as error:
        raise InputError(
            "This format needs CTranslate2, the `ctranslate2` extra: pip install 'ctranslate2>=4.9,<5'"
        ) from error
    return specs


def _empty_spec(model: Transformer) -> Any:
    specs, architecture = _import_specs(), model.architecture()
    activation = architecture["activation"]
    if not isinstance(activation, str) or activation not in _ACTIVATIONS:
        name = getattr(model.encoder.activation, "__name__", activation)
        raise InputError(f"CTranslate2 lacks the activation {name!r}. It has {', '.join(_ACTIVATIONS)}.")
    spec = specs.TransformerSpec.from_config(
        (architecture["num_layers"], architecture["num_decoder_layers"]),
        architecture["num_heads"],
        pre_norm=architecture["normalize_first"],
        activation=specs.Activation[_ACTIVATIONS[activation]],
    )
    spec.config.layer_norm_epsilon = EPSILON
    return spec


def _longest_sequence(options: SearchOptions) -> int:
    """CTranslate2 reads positions from a table, which must reach this far."""
    return options.max_source_tokens + options.max_extra_tokens + 1


def _set_vocabulary(spec: Any, tokenizer: Tokenizer) -> None:
    pieces = tokenizer.pieces
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.config.unk_token = pieces[tokenizer.unknown_id]
    spec.config.bos_token = spec.config.decoder_start_token = pieces[tokenizer.start_id]
    spec.config.eos_token = pieces[tokenizer.end_id]
    spec.config.add_source_eos = True


def _set_embedding(stack: Any, spec: Any, layer: SinusoidalPositionalEmbedding, positions: int) -> None:
    spec.weight = _copy(layer.embeddings)
    if layer.zero_padding_embedding:
        spec.weight[layer.padding_id] = 0
    table = sinusoids(np.arange(positions), layer.hidden_dim, layer.position_layout)
    stack.position_encodings.encodings = _copy(table)


def _set_output(spec: Any, model: Transformer, tokenizer: Tokenizer) -> None:
    spec.weight = _copy(model.output_embeddings)
    if model.output_bias is not None:
        spec.bias = _copy(model.output_bias)
        # Marian was trained without a padding token, so it has not learned to avoid it.
        if tokenizer.start_id == tokenizer.padding_id:
            spec.bias[tokenizer.padding_id] = IMPOSSIBLE


def _set_stack(spec: Any, stack: Encoder | Decoder) -> None:
    for layer, block in zip(spec.layer, stack.blocks, strict=True):
        _set_self_attention(layer.self_attention, block.self_attention)
        if isinstance(stack, Decoder):
            _set_cross_attention(layer.attention, block.cross_attention)
        _set_linear(layer.ffn.linear_0, block.feed_forward.sublayer.expand)
        _set_linear(layer.ffn.linear_1, block.feed_forward.sublayer.contract)
        _set_norm(layer.ffn.layer_norm, block.feed_forward.norm)
    if stack.norm is not None:
        _set_norm(spec.layer_norm, stack.norm)


def _set_self_attention(spec: Any, residual: Residual) -> None:
    heads = residual.sublayer
    _set_linear(spec.linear[0], heads.to_queries, heads.to_keys, heads.to_values)
    _set_linear(spec.linear[1], heads.to_outputs)
    _set_norm(spec.layer_norm, residual.norm)


def _set_cross_attention(spec: Any, residual: Residual) -> None:
    heads = residual.sublayer
    _set_linear(spec.linear[0], heads.to_queries)
    _set_linear(spec.linear[1], heads.to_keys, heads.to_values)
    _set_linear(spec.linear[2], heads.to_outputs)
    _set_norm(spec.layer_norm, residual.norm)


def _set_linear(spec: Any, *projections: Projection) -> None:
    """Projections of one input are joined into one matrix, `(units, input_dim)`."""
    spec.weight = np.ascontiguousarray(np.concatenate([_copy(each.kernel).T for each in projections]))
    spec.bias = np.concatenate([_copy(each.bias) for each in projections])


def _set_norm(spec: Any, norm: LayerNorm) -> None:
    spec.gamma, spec.beta = _copy(norm.scale), _copy(norm.offset)


def _copy(weight: Any) -> np.ndarray:
    """Quantisation scales arrays in place, so none may share memory with the model."""
    return np.array(weight.numpy(), np.float32)
