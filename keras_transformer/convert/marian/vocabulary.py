"""Hugging Face's `MarianTokenizer` as a `Tokenizer`."""

from typing import Any

from keras_transformer.convert.generation_settings import special_ids
from keras_transformer.convert.hub import Checkpoint, Settings
from keras_transformer.errors import InputError
from keras_transformer.text.mapped_pieces import SOURCE_FILE, TARGET_FILE, MappedPieces, PieceMapping
from keras_transformer.text.tokenizer import Tokenizer

_SPECIAL_PIECES = {"pad_token": "<pad>", "unk_token": "<unk>", "eos_token": "</s>"}
_ADDED_TOKENS = ("additional_special_tokens", "extra_special_tokens", "added_tokens_decoder")
_OTHER_ROLES = ("bos_token", "sep_token", "cls_token", "mask_token")


def read_tokenizer(checkpoint: Checkpoint, config: Settings, generation: Settings) -> Tokenizer:
    options = checkpoint.settings("tokenizer_config.json", optional=True)
    options.expect("tokenizer_class", "MarianTokenizer")
    options.expect("separate_vocabs", False)
    options.expect("sp_model_kwargs", {})
    vocabulary = checkpoint.settings("vocab.json")
    pieces = _pieces(vocabulary, config.integer("vocab_size"))
    padding_id, unknown_id, end_id = _vocabulary_ids(checkpoint, options, vocabulary)
    start_id, banned_ids = special_ids(config, generation, len(pieces), padding_id, end_id)
    clean_up = bool(options.get("clean_up_tokenization_spaces"))
    mapping = PieceMapping(pieces, padding_id, unknown_id, start_id, end_id, banned_ids, clean_up)
    return Tokenizer(MappedPieces(checkpoint.read(SOURCE_FILE), checkpoint.read(TARGET_FILE), mapping))


def _pieces(vocabulary: Settings, size: int) -> list[str]:
    ids = vocabulary.values
    if len(ids) != size or {token for token in ids.values() if type(token) is int} != set(range(size)):
        raise InputError(
            f"{vocabulary.path} has {len(ids):,} pieces; it must give one to each id below vocab_size={size}."
        )
    return sorted(ids, key=ids.__getitem__)


def _vocabulary_ids(checkpoint: Checkpoint, options: Settings, vocabulary: Settings) -> list[int]:
    """The padding, unknown and end ids. Any other token that was added to the tokenizer is refused."""
    older = checkpoint.settings("special_tokens_map.json", optional=True)
    special = [_content(options.get(key, older.get(key, piece))) for key, piece in _SPECIAL_PIECES.items()]
    for key, piece in zip(_SPECIAL_PIECES, special, strict=True):
        if not isinstance(piece, str) or piece not in vocabulary.values:
            raise InputError(f"{vocabulary.path} lacks the {key}, {piece!r}.")
    for settings in (options, older):
        for key in (*_ADDED_TOKENS, *_OTHER_ROLES):
            tokens = settings.get(key, [])
            tokens = list(tokens.values()) if key in _ADDED_TOKENS and isinstance(tokens, dict) else tokens
            for piece in map(_content, tokens if isinstance(tokens, list) else [tokens]):
                if piece not in special:
                    settings.refuse(key, f"added tokens, such as {piece!r}, are not supported")
    added = checkpoint.settings("added_tokens.json", optional=True)
    for piece in sorted(added.values.keys() - special):
        added.refuse(piece, "added tokens are not supported")
    return [vocabulary.values[piece] for piece in special]


def _content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token
