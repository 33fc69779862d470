"""T5, in its original and its v1.1 form. Flan-T5, mT5 and MADLAD-400 have the latter.

T5 is our Transformer with pre-norm, RMS normalisation, no biases and relative positions. It leaves out the
paper's two scale factors, so their inverses are folded into its weights.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from keras_transformer.convert import hub_tokenizers
from keras_transformer.convert.family import Family, HubModel, read_stacks, special_ids, write_stacks
from keras_transformer.convert.hub import HubFiles, JsonSettings, Tensors
from keras_transformer.convert.hub_tokenizers import OPTIONS_FILE, TOKENIZER_FILE
from keras_transformer.model import Transformer
from keras_transformer.text.pieces import (
    MODEL_FILE,
    UNUSED_PIECE,
    ImportedPieces,
    PieceRoles,
    PieceType,
    open_sentencepiece,
)
from keras_transformer.text.tokenizer import Tokenizer

# For each of our options, its key in config.json and the default of that key.
_SIZES = {
    "vocabulary_size": ("vocab_size", None),
    "num_layers": ("num_layers", None),
    "hidden_dim": ("d_model", None),
    "num_heads": ("num_heads", None),
    "key_dim": ("d_kv", None),
    "intermediate_dim": ("d_ff", None),
    "relative_buckets": ("relative_attention_num_buckets", 32),
    "relative_max_distance": ("relative_attention_max_distance", 128),
}
_RATES = {"normalization_epsilon": ("layer_norm_epsilon", 1e-6), "dropout": ("dropout_rate", 0.1)}
# For each `feed_forward_proj`, our activation. "gated-gelu" has always meant the tanh form.
_ACTIVATIONS = {
    f"{gate}{theirs}": ours
    for gate in ("", "gated-")
    for theirs, ours in {
        **{"relu": "relu", "gelu": "gelu_tanh" if gate else "gelu", "silu": "silu", "swish": "swish"},
        **{"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"},
    }.items()
}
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
_QUERIES = re.compile(r".*Attention\.q\.weight")
_SENTENCEPIECE_FILE = "spiece.model"
_SENTINELS = 100


class T5(Family):
    name, model_types, model_class = "T5", ("t5", "mt5"), "T5ForConditionalGeneration"
    length_penalty = 0.8  # Chosen for t5-small on newstest2013. At 1.0, some translations loop to the limit.

    def read_architecture(self, config: JsonSettings) -> dict[str, Any]:
        form = str(
            config.get("feed_forward_proj", "gated-gelu" if config.get("model_type") == "mt5" else "relu")
        )
        if form not in _ACTIVATIONS:
            config.refuse("feed_forward_proj", f"the supported ones are {', '.join(_ACTIVATIONS)}")
        config.expect("dense_act_fn", "gelu_new" if form == "gated-gelu" else form.removeprefix("gated-"))
        config.expect("is_gated_act", form.startswith("gated-"))
        return {
            **{name: config.integer(key, default) for name, (key, default) in _SIZES.items()},
            **{name: config.rate(key, default) for name, (key, default) in _RATES.items()},
            "num_decoder_layers": config.integer("num_decoder_layers", config.integer("num_layers")),
            "activation": _ACTIVATIONS[form],
            "gated": form.startswith("gated-"),
            "use_bias": False,
            "normalize_first": True,
            "normalization": "rms",
            "position_encoding": "relative",
            "padding_id": config.integer("pad_token_id", 0, least=0),
            "recipe": "t5_fine_tuning",
        }

    def write_architecture(self, architecture: Mapping[str, Any]) -> dict[str, Any]:
        forms = [form for form in _ACTIVATIONS if form.startswith("gated-") == architecture["gated"]]
        fitting = [form for form in forms if _ACTIVATIONS[form] == architecture["activation"]]
        return {
            **{key: architecture[name] for name, (key, _) in (_SIZES | _RATES).items()},
            "num_decoder_layers": architecture["num_decoder_layers"],
            "feed_forward_proj": (fitting or forms)[0],
            "pad_token_id": architecture["padding_id"],
        }

    def read_model(self, tensors: Tensors, config: JsonSettings, architecture: dict[str, Any]) -> Transformer:
        # The original form ties its output to the embedding and divides it by sqrt(d_model). v1.1 does not.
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
        model = Transformer(
            **architecture, tie_embeddings=np.array_equal(source, target), tie_output=is_original
        )
        embedding_scale = np.float32(model.hidden_dim**-0.5)
        model.source_embedding.embeddings.assign(source * embedding_scale)
        model.target_embedding.embeddings.assign(target * embedding_scale)
        model.output_embeddings.assign(output * embedding_scale if is_original else output)
        for name in filter(_QUERIES.fullmatch, tensors.unused):
            tensors.unused[name] = tensors.unused[name].astype(np.float32) * _query_scale(model)
        read_stacks(tensors, model, _GATED_NAMES if model.options.gated else _NAMES)
        return model

    def write_model(self, model: Transformer, into: HubModel) -> None:
        into.tensors |= write_stacks(model, _GATED_NAMES if model.options.gated else _NAMES)
        for name in filter(_QUERIES.fullmatch, into.tensors):
            into.tensors[name] = into.tensors[name] / _query_scale(model)
        embedding_scale = np.float32(model.hidden_dim**-0.5)
        into.tensors[_SHARED] = source = model.source_embedding.embeddings.numpy() / embedding_scale
        if not model.tie_embeddings:
            into.tensors[_SOURCE] = source
            into.tensors[_TARGET] = model.target_embedding.embeddings.numpy() / embedding_scale
        into.config["tie_word_embeddings"] = is_original = model.tie_embeddings and model.options.tie_output
        if not is_original:
            into.tensors[_OUTPUT] = model.output_embeddings.numpy()

    def read_tokenizer(self, files: HubFiles, config: JsonSettings, generation: JsonSettings) -> Tokenizer:
        options = files.settings(OPTIONS_FILE, optional=True)
        options.expect(
            "tokenizer_class", "T5Tokenizer", "T5TokenizerFast", "MT5Tokenizer", "MT5TokenizerFast"
        )
        options.expect("sp_model_kwargs", {})
        options.expect("add_prefix_space", True)
        size = config.integer("vocab_size")
        padding_id = config.integer("pad_token_id", 0, least=0)
        end_id = config.integer("eos_token_id", 1, least=0)
        start_id, banned_ids = special_ids(
            config, generation, padding_id, end_id, default_start_id=padding_id
        )
        model, added_tokens = _with_added_tokens(files, _read_sentencepiece(files), size)
        clean_up = bool(options.get("clean_up_tokenization_spaces"))
        roles = PieceRoles(size, padding_id, start_id, end_id, banned_ids, clean_up, added_tokens)
        pieces = ImportedPieces(model, roles)
        *_, end = hub_tokenizers.role_pieces(files)
        if pieces.pieces[end_id : end_id + 1] != [end]:
            config.refuse("eos_token_id", f"it must be the id of the tokenizer's end token, {end!r}")
        return Tokenizer(pieces, task_prefixes=_task_prefixes(config, pieces.pieces))

    def write_tokenizer(self, tokenizer: Tokenizer, into: HubModel) -> None:
        roles, model = cast(ImportedPieces, tokenizer.vocabulary).roles, tokenizer.files()[MODEL_FILE]
        pieces, sentinels = _with_sentinels(tokenizer.pieces)
        silent = (PieceType.CONTROL, PieceType.UNKNOWN)
        special = [each.piece for each in ModelProto.FromString(model).pieces if each.type in silent]
        entries = hub_tokenizers.added_token_entries(pieces, roles.added_tokens, [*special, *sentinels])
        frame = "$A", pieces[tokenizer.end_id]
        into.tokenizer_files[TOKENIZER_FILE] = hub_tokenizers.write_sentencepiece(
            model, pieces, entries, frame
        )
        into.tokenizer_files[OPTIONS_FILE] = {
            "tokenizer_class": "T5Tokenizer",
            **hub_tokenizers.role_settings(tokenizer),
            "extra_ids": len(sentinels),
            "clean_up_tokenization_spaces": roles.clean_up_spaces,
        }
        into.config["task_specific_params"] = {
            f"translation_{source}_to_{target}": {"prefix": prefix}
            for source, target, prefix in tokenizer.task_prefixes
            if source
        }

    def has_tokenizer(self, tokenizer: Tokenizer) -> bool:
        return isinstance(tokenizer.vocabulary, ImportedPieces)


def _query_scale(model: Transformer) -> np.float32:
    return np.float32(model.options.head_widths(model.hidden_dim)[0] ** 0.5)


def _read_sentencepiece(files: HubFiles) -> bytes:
    """SentencePiece's own file, unless `tokenizer.json`, which `transformers` prefers, has other pieces."""
    if not files.has(_SENTENCEPIECE_FILE) and files.has(TOKENIZER_FILE):
        return hub_tokenizers.read_sentencepiece(files, "Unigram").SerializeToString()
    model = hub_tokenizers.read_model_file(files, _SENTENCEPIECE_FILE)
    if not files.has(TOKENIZER_FILE):
        return model
    own, described = ModelProto.FromString(model), hub_tokenizers.read_sentencepiece(files, "Unigram")
    agree = [each.piece for each in own.pieces] == [each.piece for each in described.pieces]
    return model if agree else described.SerializeToString()


def _with_added_tokens(files: HubFiles, model: bytes, size: int) -> tuple[bytes, list[str]]:
    """The model with a piece for each added token, so that SentencePiece spells it, and those tokens."""
    description = ModelProto.FromString(model)
    pieces, added, special = hub_tokenizers.with_added_tokens(
        files, [each.piece for each in description.pieces], size, _normalizer(model)
    )
    if not added:
        return model, []
    types = dict.fromkeys(added, PieceType.USER_DEFINED) | dict.fromkeys(special, PieceType.CONTROL)
    for token, piece in enumerate(pieces):
        if token == len(description.pieces):
            description.pieces.add(type=PieceType.CONTROL)
        description.pieces[token].piece = piece
        description.pieces[token].type = types.get(piece, description.pieces[token].type)
    return description.SerializeToString(), added


def _normalizer(model: bytes) -> Callable[[str], str]:
    """The model's replacements of characters, without its handling of spaces."""
    description = ModelProto.FromString(model)
    rules = description.normalizer_spec
    rules.add_dummy_prefix = rules.remove_extra_whitespaces = rules.escape_whitespaces = False
    return open_sentencepiece(description.SerializeToString()).normalize


def _with_sentinels(pieces: list[str]) -> tuple[list[str], list[str]]:
    """The pieces as `transformers` names them, and the sentinels among them.

    The first 100 ids without a piece are the sentinels, in falling order. Any at the very end are left out.
    """
    pieces = list(pieces)
    unused = [token for token, piece in enumerate(pieces) if UNUSED_PIECE.fullmatch(piece)][:_SENTINELS]
    sentinels = [f"<extra_id_{number}>" for number in range(_SENTINELS)] if len(unused) == _SENTINELS else []
    for token, sentinel in zip(reversed(unused), sentinels, strict=False):
        pieces[token] = sentinel
    while UNUSED_PIECE.fullmatch(pieces[-1]):
        pieces.pop()
    return pieces, sentinels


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
