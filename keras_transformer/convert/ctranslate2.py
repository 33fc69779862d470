"""Writing a model for CTranslate2, and checking in that engine that it agrees with the Keras model."""

import logging
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.engines.ctranslate2 import CTranslate2Model, import_ctranslate2
from keras_transformer.engines.keras_engine import KerasEngine
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, atomic_folder, plain_name
from keras_transformer.layers import Decoder, Encoder, Residual
from keras_transformer.layers.positions import sinusoids
from keras_transformer.layers.projection import Projection
from keras_transformer.layers.residual import LayerNorm
from keras_transformer.migrations import ctranslate2_alignment
from keras_transformer.model import Transformer
from keras_transformer.model.copies import plain_model
from keras_transformer.options.model import ModelOptions
from keras_transformer.options.search import SearchOptions
from keras_transformer.storage.exports import VOCABULARY_MAP, describe_ctranslate2_folder
from keras_transformer.storage.model_folder import Stored
from keras_transformer.tensors import IMPOSSIBLE
from keras_transformer.text.shortlists import vocabulary_map
from keras_transformer.text.tokenizer import Tokenizer

# Our names, and those of `ctranslate2.specs.Activation`.
_ACTIVATIONS = {
    "relu": "RELU",
    "silu": "SWISH",
    "gelu": "GELU",
    "gelu_tanh": "GELUTanh",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
}
# The options that this file handles. Any other is refused unless it has its default, so a new option of the
# model can never be ignored by mistake. Those that may change within a run affect only training.
_EXPORTED = {
    *("vocabulary_size", "hidden_dim", "padding_id", "zero_padding_embedding"),
    *("tie_embeddings", "tie_output", "output_bias", "num_layers", "num_decoder_layers"),
    *("num_heads", "key_dim", "use_bias", "intermediate_dim", "activation", "gated", "zero_init_output"),
    *("normalize_first", "normalization", "normalization_epsilon"),
    *("position_encoding", "position_layout", "max_positions", "rotary_base"),
    *("relative_buckets", "relative_max_distance"),
    *(name for name, declared in ModelOptions.declared().items() if declared.may_change),
}
_SAMPLE = "A dog runs through the snow. Zwei Männer lesen."
# The options that its search cannot obey. It can sample, but from one generator for the whole process, so a
# row could not have a seed of its own.
_LACKING = ("temperature", "beam_margin", "banned_words")

logger = logging.getLogger(__name__)


def export_ctranslate2(stored: Stored, folder: StrPath, quantization: str | None = None) -> Path:
    """Write a new folder that both `Translator.load` and `ctranslate2.Translator` open."""
    model, tokenizer = plain_model(stored.model), stored.tokenizer
    require_exportable(model)
    engine = import_ctranslate2()
    max_length = max(map(_longest_sequence, (stored.options, SearchOptions())))
    max_length += len(tokenizer.prefix_ids)

    with atomic_folder(folder) as staging:
        # Rounding to int8 would hide a small mistake, so the float32 form is always checked first.
        for precision in dict.fromkeys(["float32", quantization or "float32"]):
            spec = make_spec(engine.specs, model, tokenizer, max_length)
            spec.optimize(precision)
            spec.save(str(staging))
            _check_agreement(engine, staging, model, tokenizer, 0.01 if precision == "float32" else 1.0)
        if shortlist := stored.options.shortlist:
            (staging / VOCABULARY_MAP).write_text(vocabulary_map(shortlist, tokenizer.pieces), "utf-8")
        positions = max_length if model.options.position_encoding == "sinusoidal" else model.max_length
        cache_bytes = KerasEngine([model]).cache_bytes_per_token
        describe_ctranslate2_folder(staging, tokenizer, stored.options, positions, cache_bytes)
    if name := first_lacking(stored.options):
        logger.warning(f"CTranslate2 cannot obey `{name}`, so `Translator.load` needs it turned off.")
    return Path(folder)


def first_lacking(options: SearchOptions) -> str | None:
    """The first option that is on, and that CTranslate2's search cannot obey."""
    return next((name for name in _LACKING if getattr(options, name) != SearchOptions.defaults()[name]), None)


def require_obeyable(model: CTranslate2Model, options: SearchOptions) -> None:
    if name := first_lacking(options):
        default = SearchOptions.defaults()[name]
        flag = f"--{name.replace('_', '-')} {'off' if default is None else 'with no word after it'}"
        raise InputError(
            f"CTranslate2 has its own search, which cannot obey `{name}`. Use the Keras model or a LiteRT "
            f"export. If it is stored with the model, {name}={default} turns it off, as does {flag}."
        )
    if options.shortlist and options.shortlist != model.shortlist:
        raise InputError("CTranslate2 can use only the `shortlist` that was given to `export`, or none.")


def require_exportable(model: Transformer) -> None:
    architecture, options = model.architecture(), model.options
    key_dim, _ = options.head_widths(options.hidden_dim)
    neutral = {"num_key_value_heads": options.num_heads, "value_dim": key_dim}
    for name, default in ModelOptions.defaults().items():
        if name not in _EXPORTED and architecture[name] not in (default, neutral.get(name, default)):
            raise InputError(f"A model with {name}={architecture[name]!r} cannot be exported to CTranslate2.")
    activation = architecture["activation"]
    if not isinstance(activation, str) or activation not in _ACTIVATIONS:
        name = getattr(options.activation, "__name__", activation)
        raise InputError(f"CTranslate2 lacks the activation {name!r}. It has {', '.join(_ACTIVATIONS)}.")


def _longest_sequence(options: SearchOptions) -> int:
    return options.max_source_tokens + options.max_extra_tokens + 1


def _check_agreement(
    engine: ModuleType, folder: Path, model: Transformer, tokenizer: Tokenizer, tolerance: float
) -> None:
    """Compare the log-probabilities of a sample's tokens. `tolerance` bounds their mean difference."""
    ids = tokenizer.encode(_SAMPLE)[: (model.max_length or 32) - 1]
    labels = [*ids, tokenizer.end_id]
    with tf.device("CPU:0"):  # As in the check of a SavedModel.
        logits = model((np.array([labels]), np.array([[tokenizer.start_id, *ids]])))[0]
    ours = tf.nn.log_softmax(logits + ban_on_padding(tokenizer)).numpy()[np.arange(len(labels)), labels]
    pieces = [[tokenizer.pieces[token] for token in ids]]
    with plain_name(folder) as path:
        (theirs,) = engine.Translator(path, intra_threads=1).score_batch(pieces, pieces)
    if not np.abs(ours - theirs.log_probs).mean() <= tolerance:
        raise RuntimeError("The CTranslate2 model disagrees with the Keras model, so it was not published.")


def make_spec(specs: ModuleType, model: Transformer, tokenizer: Tokenizer, max_length: int) -> Any:
    """`specs` is `ctranslate2.specs`. Sinusoids become a table that reaches to `max_length`."""
    options = model.options
    key_dim, _ = options.head_widths(options.hidden_dim)
    shared = {
        "pre_norm": options.normalize_first,
        "activation": specs.Activation[_ACTIVATIONS[model.architecture()["activation"]]],
        "ffn_glu": options.gated,
        "rms_norm": options.normalization == "rms",
        "head_dim": key_dim,
        "relative_attention_bias": options.position_encoding == "relative",
    }
    if options.position_encoding == "rotary":
        interleave = options.position_layout == "interleaved"
        shared |= {"rotary_dim": 0, "rotary_interleave": interleave, "rotary_base": options.rotary_base}
    alignment = ctranslate2_alignment(len(model.decoder.blocks))
    spec = specs.TransformerSpec(
        specs.TransformerEncoderSpec(options.num_layers, options.num_heads, **shared),
        specs.TransformerDecoderSpec(options.num_decoder_layers, options.num_heads, **shared, **alignment),
    )
    spec.config.layer_norm_epsilon = options.normalization_epsilon

    _set_stack(spec.encoder, model.encoder)
    _set_stack(spec.decoder, model.decoder)
    _set_embedding(spec.encoder.embeddings[0], model.source_embedding)
    _set_embedding(spec.decoder.embeddings, model.target_embedding)
    for stack, learned in ((spec.encoder, model.source_positions), (spec.decoder, model.target_positions)):
        if learned is not None:
            stack.position_encodings.encodings = _copy(learned.embeddings)
        elif options.position_encoding == "sinusoidal":
            table = sinusoids(np.arange(max_length), options.hidden_dim, options.position_layout)
            stack.position_encodings.encodings = _copy(table)
    spec.decoder.projection.weight = _copy(model.output_embeddings)
    bias = ban_on_padding(tokenizer) + (0 if model.output_bias is None else _copy(model.output_bias))
    if bias.any():
        spec.decoder.projection.bias = bias
    _set_vocabulary(spec, tokenizer)
    spec.validate()
    return spec


def ban_on_padding(tokenizer: Tokenizer) -> np.ndarray:
    """A bias on the logits. A model that starts from its padding token has not learned to avoid it."""
    bias = np.zeros(tokenizer.vocabulary_size, np.float32)
    if tokenizer.start_id == tokenizer.padding_id:
        bias[tokenizer.padding_id] = IMPOSSIBLE
    return bias


def _set_vocabulary(spec: Any, tokenizer: Tokenizer) -> None:
    pieces = tokenizer.pieces
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.config.unk_token = pieces[tokenizer.unknown_id]
    spec.config.bos_token = spec.config.decoder_start_token = pieces[tokenizer.start_id]
    spec.config.eos_token = pieces[tokenizer.end_id]
    spec.config.add_source_eos = True


def _set_embedding(spec: Any, layer: Any) -> None:
    spec.weight = _copy(layer.embeddings)
    if layer.options.zero_padding_embedding:
        spec.weight[layer.options.padding_id] = 0


def _set_stack(spec: Any, stack: Encoder | Decoder) -> None:
    for layer, block in zip(spec.layer, stack.blocks, strict=True):
        _set_self_attention(layer.self_attention, block.self_attention)
        if stack.relative_bias is not None:
            layer.self_attention.relative_attention_bias = _copy(stack.relative_bias.embeddings)
            layer.self_attention.relative_attention_max_distance = np.int32(
                stack.options.relative_max_distance
            )
        if isinstance(stack, Decoder):
            _set_cross_attention(layer.attention, block.cross_attention)
        _set_feed_forward(layer.ffn, block.feed_forward)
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


def _set_feed_forward(spec: Any, residual: Residual) -> None:
    network = residual.sublayer
    _set_linear(spec.linear_0, network.expand if network.gate is None else network.gate)
    if network.gate is not None:
        _set_linear(spec.linear_0_noact, network.expand)
    _set_linear(spec.linear_1, network.contract)
    _set_norm(spec.layer_norm, residual.norm)


def _set_linear(spec: Any, *projections: Projection) -> None:
    """Projections of one input are joined into one matrix, `(units, input_dim)`."""
    spec.weight = np.ascontiguousarray(np.concatenate([_copy(each.kernel).T for each in projections]))
    if projections[0].bias is not None:
        spec.bias = np.concatenate([_copy(each.bias) for each in projections])


def _set_norm(spec: Any, norm: LayerNorm) -> None:
    spec.gamma = _copy(norm.scale)
    if norm.offset is not None:
        spec.beta = _copy(norm.offset)


def _copy(weight: Any) -> np.ndarray:
    """Quantisation scales arrays in place, so none may share memory with the model."""
    return np.array(weight.numpy(), np.float32)
