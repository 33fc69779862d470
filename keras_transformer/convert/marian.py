"""Importing OPUS-MT models, and others in Hugging Face's Marian format."""

import logging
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
from keras_transformer.errors import InputError
from keras_transformer.layers.positions import sinusoids
from keras_transformer.model import Transformer
from keras_transformer.storage.model_folder import Stored
from keras_transformer.text.pieces import SOURCE_FILE, TARGET_FILE, MappedPieces, PieceMapping
from keras_transformer.text.tokenizer import Tokenizer

_ACTIVATIONS = ("swish", "silu", "relu", "gelu", "tanh", "sigmoid")  # Keras has them by the same names.
_FIXED_ARCHITECTURE = {
    "normalize_before": False,
    "normalize_embedding": False,
    "add_final_layer_norm": False,
    "static_position_embeddings": True,
}
_OTHER_DROPOUTS = ("activation_dropout", "encoder_layerdrop", "decoder_layerdrop")
_SPECIAL_PIECES = {"pad_token": "<pad>", "unk_token": "<unk>", "eos_token": "</s>"}
_ADDED_TOKENS = ("additional_special_tokens", "extra_special_tokens", "added_tokens_decoder")
_OTHER_ROLES = ("bos_token", "sep_token", "cls_token", "mask_token")
# In this order, these turn the path of one of our weights into the name of Hugging Face's tensor.
_NAMES = {
    r"/block_(\d+)/": r".layers.\1.",
    r"self_attention": "self_attn",
    r"cross_attention": "encoder_attn",
    r"/heads/(q|k|v|out)(?:uery|ey|alue|put)": r".\1_proj",
    r"feed_forward/network/expand": "fc1",
    r"feed_forward/network/contract": "fc2",
    r"feed_forward/norm": "final_layer_norm",
    r"/norm": "_layer_norm",
    r"/(kernel|scale)$": ".weight",
    r"/(bias|offset)$": ".bias",
}
_SOURCE, _TARGET, _OUTPUT = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"
_SHARED, _BIAS = "shared.weight", "final_logits_bias"
_POSITIONS = ("encoder.embed_positions.weight", "decoder.embed_positions.weight")

logger = logging.getLogger(__name__)


def convert_marian(files: HubFiles, config: JsonSettings) -> Stored:
    architecture = _architecture(config)
    generation = read_generation(files, config)
    options = search_options(generation)
    tokenizer = _tokenizer(files, config, generation)
    return Stored(_model(files, config, architecture), tokenizer, options)


def _architecture(config: JsonSettings) -> dict[str, Any]:
    """The arguments of `Transformer`, except those that depend on the weights."""
    for key, value in _FIXED_ARCHITECTURE.items():
        config.expect(key, value)
    if config.get("scale_embedding") is not True:
        config.refuse("scale_embedding", "only true is supported")
    activation = config.get("activation_function", "gelu")
    if activation not in _ACTIVATIONS:
        config.refuse("activation_function", f"the supported ones are {', '.join(_ACTIVATIONS)}")
    for key in filter(config.get, _OTHER_DROPOUTS):
        logger.warning(
            f"{key}={config.get(key)} does not affect translations, and fine-tuning leaves it out."
        )
    return {
        "vocabulary_size": _same_in_decoder(config, "vocab_size", "decoder_vocab_size"),
        "num_layers": config.integer("encoder_layers"),
        "num_decoder_layers": config.integer("decoder_layers"),
        "hidden_dim": config.integer("d_model"),
        "num_heads": _same_in_decoder(config, "encoder_attention_heads", "decoder_attention_heads"),
        "intermediate_dim": _same_in_decoder(config, "encoder_ffn_dim", "decoder_ffn_dim"),
        "dropout": config.rate("dropout", 0.1),
        "attention_dropout": config.rate("attention_dropout", 0.0),
        "activation": activation,
        "output_bias": True,
        "padding_id": config.integer("pad_token_id", least=0),
        "position_layout": "halves",
        "recipe": "fine_tuning",
    }


def _same_in_decoder(config: JsonSettings, encoder_key: str, decoder_key: str) -> int:
    value = config.integer(encoder_key)
    if config.get(decoder_key, value) != value:
        config.refuse(decoder_key, f"it must equal {encoder_key}={value}")
    return value


def _tokenizer(files: HubFiles, config: JsonSettings, generation: JsonSettings) -> Tokenizer:
    options = files.settings("tokenizer_config.json", optional=True)
    options.expect("tokenizer_class", "MarianTokenizer")
    options.expect("separate_vocabs", False)
    options.expect("sp_model_kwargs", {})
    vocabulary = files.settings("vocab.json")
    pieces = _pieces(vocabulary, config.integer("vocab_size"))
    padding_id, unknown_id, end_id = _vocabulary_ids(files, options, vocabulary)
    start_id, banned_ids = special_ids(config, generation, len(pieces), padding_id, end_id)
    clean_up = bool(options.get("clean_up_tokenization_spaces"))
    mapping = PieceMapping(pieces, padding_id, unknown_id, start_id, end_id, banned_ids, clean_up)
    return Tokenizer(MappedPieces(files.read(SOURCE_FILE), files.read(TARGET_FILE), mapping))


def _pieces(vocabulary: JsonSettings, size: int) -> list[str]:
    ids = vocabulary.values
    if len(ids) != size or {token for token in ids.values() if type(token) is int} != set(range(size)):
        raise InputError(
            f"{vocabulary.path} has {len(ids):,} pieces; it must give one to each id below vocab_size={size}."
        )
    return sorted(ids, key=ids.__getitem__)


def _vocabulary_ids(files: HubFiles, options: JsonSettings, vocabulary: JsonSettings) -> list[int]:
    """The padding, unknown and end ids. Any other token that was added to the tokenizer is refused."""
    token_map = files.settings("special_tokens_map.json", optional=True)
    special = [
        _content(options.get(key, token_map.get(key, piece))) for key, piece in _SPECIAL_PIECES.items()
    ]
    for key, piece in zip(_SPECIAL_PIECES, special, strict=True):
        if not isinstance(piece, str) or piece not in vocabulary.values:
            raise InputError(f"{vocabulary.path} lacks the {key}, {piece!r}.")
    for settings in (options, token_map):
        for key in (*_ADDED_TOKENS, *_OTHER_ROLES):
            tokens = settings.get(key, [])
            tokens = list(tokens.values()) if key in _ADDED_TOKENS and isinstance(tokens, dict) else tokens
            for piece in map(_content, tokens if isinstance(tokens, list) else [tokens]):
                if piece not in special:
                    settings.refuse(key, f"added tokens, such as {piece!r}, are not supported")
    added = files.settings("added_tokens.json", optional=True)
    for piece in sorted(added.values.keys() - special):
        added.refuse(piece, "added tokens are not supported")
    return [vocabulary.values[piece] for piece in special]


def _content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


def _model(files: HubFiles, config: JsonSettings, architecture: dict[str, Any]) -> Transformer:
    """Every weight is set and every tensor is used, or the model is refused."""
    tensors = Tensors(files, prefix="model.")
    shares, ties = (
        config.get("share_encoder_decoder_embeddings", True),
        config.get("tie_word_embeddings", True),
    )
    tensors.fill_tied([*([_SHARED, _SOURCE] if shares else []), _TARGET, *([_OUTPUT] if ties else [])])
    if ties:
        tensors.tie_output(_OUTPUT, _TARGET)
    tensors.unused.pop(_SHARED, None)
    size, hidden_dim = architecture["vocabulary_size"], architecture["hidden_dim"]
    tensors.unused.setdefault(_BIAS, np.zeros((1, size)))

    for name in _POSITIONS:
        if name in tensors.unused and not _is_sinusoidal(tensors.unused.pop(name), hidden_dim):
            raise InputError(f"{name} in {files.folder} is not Marian's sinusoids, as it must be.")
    source, target, output = (tensors.take(name, (size, hidden_dim)) for name in (_SOURCE, _TARGET, _OUTPUT))
    model = Transformer(
        **architecture,
        tie_embeddings=np.array_equal(source, target) and np.array_equal(target, output),
        # Marian starts from zeros, but training in Hugging Face moves that row, and then uses it as it is.
        zero_padding_embedding=not target[architecture["padding_id"]].any(),
    )
    model.source_embedding.embeddings.assign(source)
    model.target_embedding.embeddings.assign(target)
    model.output_embeddings.assign(output)
    model.output_bias.assign(tensors.take(_BIAS, (1, size))[0])
    tensors.fill_stacks(model, _NAMES)
    return model


def _is_sinusoidal(table: np.ndarray, hidden_dim: int) -> bool:
    """Some files store the table of positions. The tolerance allows for rounding to float16."""
    if table.shape[1:] != (hidden_dim,):
        return False
    expected = sinusoids(np.arange(len(table)), hidden_dim, "halves")
    return np.allclose(table.astype(np.float32), expected, rtol=0, atol=5e-4)
