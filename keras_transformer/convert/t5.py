"""Importing T5 in its original and its v1.1 form. Flan-T5, mT5 and MADLAD-400 have the latter.

T5 is our Transformer with pre-norm, RMS normalisation, no biases and relative positions. It leaves out the
paper's two scale factors, so their inverses are folded into its weights.
"""

import re
from typing import Any

import numpy as np

from keras_transformer.convert.hub import (
    HubFiles,
    JsonSettings,
    Tensors,
    read_generation,
    search_options,
    special_ids,
)
from keras_transformer.keras_internals import all_layers
from keras_transformer.layers import MultiHeadAttention
from keras_transformer.model import Transformer
from keras_transformer.storage.model_folder import Stored
from keras_transformer.text.pieces import ImportedPieces, PieceRoles
from keras_transformer.text.tokenizer import Tokenizer

# In this order, these turn the path of one of our weights into the name of Hugging Face's tensor.
_NAMES = {
    r"^(\w+)/norm": r"\1.final_layer_norm",
    r"/relative_bias/embeddings": ".block.0.layer.0.SelfAttention.relative_attention_bias.weight",
    r"^(encoder.*)feed_forward/": r"\1layer.1.",
    r"feed_forward/": "layer.2.",
    r"/block_(\d+)/": r".block.\1.",
    r"self_attention/heads/": "layer.0.SelfAttention.",
    r"cross_attention/heads/": "layer.1.EncDecAttention.",
    r"self_attention/": "layer.0.",
    r"cross_attention/": "layer.1.",
    r"\.(q|k|v|o)(?:uery|ey|alue|utput)/": r".\1/",
    r"\.norm/": ".layer_norm/",
    r"network/contract": "DenseReluDense.wo",
    r"network/gate": "DenseReluDense.wi_0",
    r"network/expand": "DenseReluDense.wi",
    r"/(kernel|scale)$": ".weight",
}
_GATED_NAMES = {**_NAMES, r"network/expand": "DenseReluDense.wi_1"}
_SHARED, _OUTPUT = "shared.weight", "lm_head.weight"
_SOURCE, _TARGET = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
# The first checkpoints hold this tensor, which no implementation has ever read.
_NEVER_USED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
_LENGTH_PENALTY = 0.8  # Chosen for t5-small on newstest2013. At 1.0, some translations loop to the limit.
_ACTIVATIONS = {
    **{name: name for name in ("relu", "gelu", "silu", "swish")},
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh"), "gelu_tanh"),
}


def convert_t5(files: HubFiles, config: JsonSettings) -> Stored:
    architecture = _architecture(config)
    generation = read_generation(files, config)
    options = search_options(generation).replace(length_penalty=_LENGTH_PENALTY)
    tokenizer = _tokenizer(files, config, generation)
    return Stored(_model(Tensors(files), config, architecture), tokenizer, options)


def _architecture(config: JsonSettings) -> dict[str, Any]:
    is_mt5 = config.get("model_type") == "mt5"
    form = str(config.get("feed_forward_proj", "gated-gelu" if is_mt5 else "relu"))
    activation = "gelu_new" if form == "gated-gelu" else form.removeprefix("gated-")
    if activation not in _ACTIVATIONS:
        config.refuse("feed_forward_proj", f"the supported activations are {', '.join(_ACTIVATIONS)}")
    config.expect("dense_act_fn", activation)
    config.expect("is_gated_act", form.startswith("gated-"))
    return {
        "vocabulary_size": config.integer("vocab_size"),
        "num_layers": config.integer("num_layers"),
        "num_decoder_layers": config.integer("num_decoder_layers", config.integer("num_layers")),
        "hidden_dim": config.integer("d_model"),
        "num_heads": config.integer("num_heads"),
        "key_dim": config.integer("d_kv"),
        "intermediate_dim": config.integer("d_ff"),
        "activation": _ACTIVATIONS[activation],
        "gated": form.startswith("gated-"),
        "use_bias": False,
        "normalize_first": True,
        "normalization": "rms",
        "normalization_epsilon": config.rate("layer_norm_epsilon", 1e-6),
        "position_encoding": "relative",
        "relative_buckets": config.integer("relative_attention_num_buckets", 32),
        "relative_max_distance": config.integer("relative_attention_max_distance", 128),
        "dropout": config.rate("dropout_rate", 0.1),
        "padding_id": config.integer("pad_token_id", 0, least=0),
        "recipe": "t5_fine_tuning",
    }


def _tokenizer(files: HubFiles, config: JsonSettings, generation: JsonSettings) -> Tokenizer:
    options = files.settings("tokenizer_config.json", optional=True)
    options.expect("tokenizer_class", "T5Tokenizer", "T5TokenizerFast", "MT5Tokenizer", "MT5TokenizerFast")
    options.expect("sp_model_kwargs", {})
    options.expect("add_prefix_space", True)
    size = config.integer("vocab_size")
    padding_id, end_id = (
        config.integer("pad_token_id", 0, least=0),
        config.integer("eos_token_id", 1, least=0),
    )
    start_id, banned_ids = special_ids(
        config, generation, size, padding_id, end_id, default_start_id=padding_id
    )
    clean_up = bool(options.get("clean_up_tokenization_spaces"))
    pieces = ImportedPieces(
        files.read("spiece.model"), PieceRoles(size, padding_id, start_id, end_id, banned_ids, clean_up)
    )
    _require_no_added_tokens(files, options, set(pieces.pieces))
    return Tokenizer(pieces, task_prefixes=_task_prefixes(config, pieces.pieces))


def _require_no_added_tokens(files: HubFiles, options: JsonSettings, pieces: set[str]) -> None:
    """Only `<extra_id_0>` and the other sentinels of pretraining are allowed, since no text holds them."""
    added = files.settings("added_tokens.json", optional=True)
    listed = [str(token.get("content")) for token in options.get("added_tokens_decoder", {}).values()]
    for piece in sorted({*listed, *added.values} - pieces):
        if not re.fullmatch(r"<extra_id_\d+>", piece):
            settings, key = (added, piece) if piece in added.values else (options, "added_tokens_decoder")
            settings.refuse(key, f"added tokens, such as {piece!r}, are not supported")


def _task_prefixes(config: JsonSettings, pieces: list[str]) -> list[tuple[str, str, str]]:
    """T5 lists its language pairs in its settings, and MADLAD-400 has a token for each target language."""
    tasks = config.get("task_specific_params", {})
    pairs = [
        (match[1], match[2], task["prefix"])
        for name, task in (tasks.items() if isinstance(tasks, dict) else ())
        if (match := re.fullmatch(r"translation_(\w+?)_to_(\w+)", name))
        and isinstance(task, dict)
        and task.get("prefix")
    ]
    return pairs or [("", match[1], piece) for piece in pieces if (match := re.fullmatch(r"<2(\w+)>", piece))]


def _model(tensors: Tensors, config: JsonSettings, architecture: dict[str, Any]) -> Transformer:
    # The original form ties its output to the embedding and divides it by sqrt(d_model). v1.1 does neither.
    says_tied = config.get("tie_word_embeddings", True)
    is_original = config.get("model_type") == "t5" and config.get("scale_decoder_outputs", says_tied)
    tensors.fill_tied([_SHARED, _SOURCE, _TARGET])
    if is_original:
        tensors.tie_output(_OUTPUT, _TARGET)
    if says_tied:
        tensors.fill_tied([_TARGET, _OUTPUT])
    for name in (_SHARED, _NEVER_USED):
        tensors.unused.pop(name, None)

    shape = architecture["vocabulary_size"], architecture["hidden_dim"]
    source, target, output = (tensors.take(name, shape) for name in (_SOURCE, _TARGET, _OUTPUT))
    model = Transformer(**architecture, tie_embeddings=np.array_equal(source, target), tie_output=is_original)
    embedding_scale = np.float32(model.hidden_dim**-0.5)
    model.source_embedding.embeddings.assign(source * embedding_scale)
    model.target_embedding.embeddings.assign(target * embedding_scale)
    model.output_embeddings.assign(output * embedding_scale if is_original else output)
    tensors.fill_stacks(model, _GATED_NAMES if architecture["gated"] else _NAMES)
    for layer in all_layers(model):
        if isinstance(layer, MultiHeadAttention):
            layer.to_queries.kernel.assign(layer.to_queries.kernel * layer.key_dim**0.5)
    return model
