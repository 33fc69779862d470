"""OPUS-MT models, and others in Hugging Face's Marian format. They are the paper's own architecture."""

import logging
import re
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from keras_transformer.convert import hub_tokenizers
from keras_transformer.convert.family import Family, HubModel, read_stacks, special_ids, write_stacks
from keras_transformer.convert.hub import HubFiles, JsonSettings, Tensors
from keras_transformer.convert.hub_tokenizers import OPTIONS_FILE, Vocabulary
from keras_transformer.convert.tasks import is_single_language
from keras_transformer.errors import InputError
from keras_transformer.layers.positions import sinusoids
from keras_transformer.model import Transformer
from keras_transformer.options.corpora import LANGUAGE_TAG
from keras_transformer.text.pieces import SOURCE_FILE, TARGET_FILE, MappedPieces, PieceMapping
from keras_transformer.text.tokenizer import Tokenizer

# For each of our options, its keys in config.json. Where there are two, they must be equal.
_SIZES = {
    "vocabulary_size": ("vocab_size", "decoder_vocab_size"),
    "num_layers": ("encoder_layers",),
    "num_decoder_layers": ("decoder_layers",),
    "hidden_dim": ("d_model",),
    "num_heads": ("encoder_attention_heads", "decoder_attention_heads"),
    "intermediate_dim": ("encoder_ffn_dim", "decoder_ffn_dim"),
}
_DROPOUTS = ("dropout", "attention_dropout")  # They have the same names here.
_OTHER_DROPOUTS = ("activation_dropout", "encoder_layerdrop", "decoder_layerdrop")
_ACTIVATIONS = ("swish", "silu", "relu", "gelu", "tanh", "sigmoid")  # Keras has them by the same names.
_NAMES = {
    r"^(\w+)/norm": r"\1.layer_norm",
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

_POSITIONS_WRITTEN = 1024  # The longest sequence that an export takes in `transformers`.
VOCABULARY_FILE = "vocab.json"

logger = logging.getLogger(__name__)


class Marian(Family):
    name, model_class = "Marian", "MarianMTModel"
    model_types: tuple[str, ...] = ("marian",)
    starts_from_padding = True
    # Our options that the family fixes, its settings that must have these values, and its other defaults.
    fixed_options: Mapping[str, Any] = {"output_bias": True, "position_layout": "halves"}
    fixed_settings: Mapping[str, Any] = {
        "normalize_before": False,
        "normalize_embedding": False,
        "add_final_layer_norm": False,
        "static_position_embeddings": True,
    }
    defaults: Mapping[str, Any] = {"activation_function": "gelu", "dropout": 0.1, "attention_dropout": 0.0}

    def read_architecture(self, config: JsonSettings) -> dict[str, Any]:
        for key, value in self.fixed_settings.items():
            config.expect(key, value)
        if config.get("scale_embedding", self.defaults.get("scale_embedding")) is not True:
            config.refuse("scale_embedding", "only true is supported")
        activation = config.get("activation_function", self.defaults["activation_function"])
        if activation not in _ACTIVATIONS:
            config.refuse("activation_function", f"the supported ones are {', '.join(_ACTIVATIONS)}")
        for key in filter(config.get, _OTHER_DROPOUTS):
            logger.warning(
                f"{key}={config.get(key)} does not affect translations, and fine-tuning leaves it out."
            )
        for first, *others in _SIZES.values():
            for key in others:
                if config.get(key, size := config.integer(first)) != size:
                    config.refuse(key, f"it must equal {first}={size}")
        return {
            **{name: config.integer(keys[0]) for name, keys in _SIZES.items()},
            **{name: config.rate(name, self.defaults[name]) for name in _DROPOUTS},
            **self.fixed_options,
            "activation": activation,
            "padding_id": config.integer("pad_token_id", self.defaults.get("pad_token_id"), least=0),
            "recipe": "fine_tuning",
        }

    def write_architecture(self, architecture: Mapping[str, Any]) -> dict[str, Any]:
        activation = architecture["activation"]
        return {
            **{key: architecture[name] for name, keys in _SIZES.items() for key in keys},
            **{name: architecture[name] for name in _DROPOUTS},
            **dict.fromkeys(_OTHER_DROPOUTS, 0.0),
            "activation_function": activation if activation in _ACTIVATIONS else "relu",
            "scale_embedding": True,
            "max_position_embeddings": _POSITIONS_WRITTEN,
            "pad_token_id": architecture["padding_id"],
            **self.fixed_settings,
        }

    def read_model(self, tensors: Tensors, config: JsonSettings, architecture: dict[str, Any]) -> Transformer:
        shares = config.get("share_encoder_decoder_embeddings", True)
        ties = config.get("tie_word_embeddings", True)
        tensors.fill_tied([*([_SHARED, _SOURCE] if shares else []), _TARGET, *([_OUTPUT] if ties else [])])
        if ties:
            tensors.tie_output(_OUTPUT, _TARGET)
        tensors.unused.pop(_SHARED, None)
        size, hidden_dim = architecture["vocabulary_size"], architecture["hidden_dim"]
        self.drop_positions(tensors, hidden_dim)

        source, target, output = (
            tensors.take(name, (size, hidden_dim)) for name in (_SOURCE, _TARGET, _OUTPUT)
        )
        # Marian's decoder starts from a row of zeros. Training in Hugging Face moves that row, and then uses
        # it as it is.
        starts_from_zeros = self.starts_from_padding and not target[architecture["padding_id"]].any()
        model = Transformer(
            **architecture,
            tie_embeddings=np.array_equal(source, target),
            tie_output=np.array_equal(target, output),
            zero_padding_embedding=starts_from_zeros,
        )
        model.source_embedding.embeddings.assign(source)
        model.target_embedding.embeddings.assign(target)
        model.output_embeddings.assign(output)
        if model.output_bias is not None and _BIAS in tensors.unused:
            model.output_bias.assign(tensors.take(_BIAS, (1, size))[0])
        read_stacks(tensors, model, _NAMES)
        return model

    def drop_positions(self, tensors: Tensors, hidden_dim: int) -> None:
        """Some files store the table of positions. The tolerance allows for rounding to float16."""
        for name in filter(tensors.unused.__contains__, _POSITIONS):
            table = tensors.unused.pop(name).astype(np.float32)
            expected = sinusoids(np.arange(len(table)), hidden_dim, "halves")
            if table.shape[1:] != (hidden_dim,) or not np.allclose(table, expected, rtol=0, atol=5e-4):
                raise InputError(f"{name} in {tensors.folder} is not Marian's sinusoids, as it must be.")

    def write_model(self, model: Transformer, into: HubModel) -> None:
        source, target = (
            np.array(each.embeddings.numpy()) for each in (model.source_embedding, model.target_embedding)
        )
        if model.options.zero_padding_embedding:
            # Training moves this row in the output alone. `transformers` then needs two matrices for that.
            source[model.padding_id] = target[model.padding_id] = 0
        output = model.output_embeddings.numpy()
        into.config["tie_word_embeddings"] = is_tied = np.array_equal(source, target) and np.array_equal(
            target, output
        )
        tables = {_SHARED: source} if is_tied else {_SHARED: source, _SOURCE: source, _TARGET: target}
        into.tensors |= {
            f"model.{name}": value for name, value in (tables | write_stacks(model, _NAMES)).items()
        }
        if not is_tied:
            into.tensors[_OUTPUT] = output
        if model.output_bias is not None:
            into.tensors[_BIAS] = model.output_bias.numpy()[None]

    def read_tokenizer(self, files: HubFiles, config: JsonSettings, generation: JsonSettings) -> Tokenizer:
        options = files.settings(OPTIONS_FILE, optional=True)
        options.expect("tokenizer_class", "MarianTokenizer")
        options.expect("separate_vocabs", False)
        options.expect("sp_model_kwargs", {})
        vocabulary = hub_tokenizers.with_added_tokens(files, read_pieces(files), config.integer("vocab_size"))
        mapping = piece_mapping(files, config, generation, vocabulary)
        source, target = (hub_tokenizers.read_model_file(files, name) for name in (SOURCE_FILE, TARGET_FILE))
        pieces = MappedPieces(source, target, mapping)
        return Tokenizer(pieces, task_prefixes=_task_prefixes(options, pieces.pieces))

    def write_tokenizer(self, tokenizer: Tokenizer, into: HubModel) -> None:
        sources, targets = ({task[side] for task in tokenizer.task_prefixes} for side in (0, 1))
        into.tokenizer_files |= {
            **{name: tokenizer.files()[name] for name in (SOURCE_FILE, TARGET_FILE)},
            VOCABULARY_FILE: {piece: token for token, piece in enumerate(tokenizer.pieces)},
            OPTIONS_FILE: {
                "tokenizer_class": "MarianTokenizer",
                "source_lang": min(sources, default="") or None,
                "target_lang": (min(targets) or None) if len(targets) == 1 else None,
                **mapping_settings(tokenizer),
            },
        }

    def has_tokenizer(self, tokenizer: Tokenizer) -> bool:
        return isinstance(tokenizer.vocabulary, MappedPieces) and not tokenizer.language_tokens


def read_pieces(files: HubFiles) -> list[str]:
    """The pieces of vocab.json, in the order of their ids."""
    vocabulary = files.settings(VOCABULARY_FILE)
    ids = vocabulary.values
    if {token for token in ids.values() if type(token) is int} != set(range(len(ids))):
        raise InputError(
            f"{vocabulary.path} has {len(ids):,} pieces; it must give one to each id below that."
        )
    return sorted(ids, key=ids.__getitem__)


def piece_mapping(
    files: HubFiles,
    config: JsonSettings,
    generation: JsonSettings,
    vocabulary: Vocabulary,
    starts_from_end: bool = False,
) -> PieceMapping:
    pieces, added, special = vocabulary
    if missing := [piece for piece in hub_tokenizers.role_pieces(files) if piece not in pieces]:
        raise InputError(f"The vocabulary in {files.folder} lacks its special token {missing[0]!r}.")
    padding_id, unknown_id, end_id = map(pieces.index, hub_tokenizers.role_pieces(files))
    start_id, banned_ids = special_ids(
        config, generation, padding_id, end_id, end_id if starts_from_end else None
    )
    clean_up = bool(files.settings(OPTIONS_FILE, optional=True).get("clean_up_tokenization_spaces"))
    return PieceMapping(
        pieces, padding_id, unknown_id, start_id, end_id, banned_ids, clean_up, added, special
    )


def mapping_settings(tokenizer: Tokenizer) -> dict[str, Any]:
    """The inverse of `piece_mapping`, as settings for tokenizer_config.json."""
    mapping, roles = cast(MappedPieces, tokenizer.vocabulary).mapping, hub_tokenizers.role_settings(tokenizer)
    others = [
        *mapping.language_tokens,
        *(piece for piece in mapping.special_tokens if piece in mapping.added_tokens),
    ]
    special = [*roles.values(), *mapping.special_tokens, *mapping.language_tokens]
    return {
        **roles,
        "additional_special_tokens": others,
        "added_tokens_decoder": hub_tokenizers.added_token_entries(
            mapping.pieces, mapping.added_tokens, special
        ),
        "clean_up_tokenization_spaces": mapping.clean_up_spaces,
    }


def _task_prefixes(options: JsonSettings, pieces: list[str]) -> list[tuple[str, str, str]]:
    """A model with several target languages has a tag for each, such as `>>deu<<`. Any other needs no prefix.

    The settings may name a group of languages, such as "ROMANCE". That is left open, so any language fits it.
    """
    names = [str(options.get(key, "")) for key in ("source_lang", "target_lang")]
    source, target = (name if is_single_language(name) else "" for name in names)
    tagged = [(source, piece[2:-2], piece) for piece in pieces if re.fullmatch(LANGUAGE_TAG, piece, re.ASCII)]
    return tagged or ([(source, target, "")] if source or target else [])
