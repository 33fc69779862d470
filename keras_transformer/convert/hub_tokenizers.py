"""The files of a Hugging Face tokenizer: its added tokens, and its `tokenizer.json` as a SentencePiece model.

`transformers` 5 saves a T5 or an NLLB vocabulary only as `tokenizer.json`. That file holds all that
SentencePiece needs: the pieces, their scores or merges, and SentencePiece's own table for normalising text.
"""

import base64
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore[attr-defined]

from keras_transformer.convert.hub import HubFiles, JsonSettings
from keras_transformer.errors import InputError
from keras_transformer.text.pieces import (
    SPACE_MARK,
    UNUSED_PIECE,
    PieceType,
    open_sentencepiece,
    unused_pieces,
)
from keras_transformer.text.tokenizer import Tokenizer

TOKENIZER_FILE, OPTIONS_FILE = "tokenizer.json", "tokenizer_config.json"
_ROLES = {"pad_token": "<pad>", "unk_token": "<unk>", "eos_token": "</s>"}
_OTHER_SPECIAL_TOKENS = (
    *("additional_special_tokens", "extra_special_tokens"),
    *("bos_token", "sep_token", "cls_token", "mask_token"),
)
# T5's sentinels of pretraining, and our own names for the ids that have no piece.
PLACEHOLDER = re.compile(rf"<extra_id_\d+>|{UNUSED_PIECE.pattern}")


def read_model_file(files: HubFiles, name: str) -> bytes:
    """A SentencePiece model. One that was cut between two pieces still opens, but lacks the settings."""
    open_sentencepiece(model := files.read(name), str(files.folder / name))
    if not ModelProto.FromString(model).HasField("normalizer_spec"):
        raise InputError(f"{files.folder / name} is damaged: its end is missing.")
    return model


# Added tokens.


class Vocabulary(NamedTuple):
    """A tokenizer's pieces with its added tokens among them."""

    pieces: list[str]  # One for each id of the model.
    added_tokens: list[str]  # Those that are found in a text before the rest is split into pieces.
    special_tokens: list[str]  # Those that leave no text in a translation.


class _AddedToken(NamedTuple):
    content: str
    id: Any  # None for a special token that is listed only by its name.
    is_special: bool
    listed_in: JsonSettings
    key: str
    is_normalized: bool = False  # It is looked for after the text has been normalised.


def role_pieces(files: HubFiles) -> list[str]:
    """How the tokenizer spells its padding, unknown and end tokens."""
    options, token_map = _special_token_files(files)
    return [_content(options.get(key, token_map.get(key, piece))) for key, piece in _ROLES.items()]


def role_settings(tokenizer: Tokenizer) -> dict[str, str]:
    ids = tokenizer.padding_id, tokenizer.unknown_id, tokenizer.end_id
    return {key: tokenizer.pieces[token] for key, token in zip(_ROLES, ids, strict=True)}


def with_added_tokens(
    files: HubFiles, own_pieces: Sequence[str], size: int, normalize: Callable[[str], str] = str
) -> Vocabulary:
    """Put each added token at its id, in a vocabulary of the model's `size`.

    The tokens that frame a sentence, such as `</s>`, stay text when a user types them, so they are not among
    the `added_tokens` of the result. `normalize` is for a tokenizer that may normalise a text before it looks
    for added tokens.
    """
    if len(own_pieces) > size:
        raise InputError(
            f"The tokenizer in {files.folder} has {len(own_pieces):,} pieces, but vocab_size={size}."
        )
    pieces, roles = [*own_pieces, *unused_pieces(len(own_pieces), size)], role_pieces(files)
    ids, found, special = {piece: token for token, piece in enumerate(pieces)}, set(), set()
    for content, token, is_special, listed_in, key, is_normalized in _added_tokens(files):
        if content in roles or PLACEHOLDER.fullmatch(content):
            continue
        token = ids.get(content) if token is None else token
        if content in ("<s>", "<mask>") and not (type(token) is int and token < size):
            continue  # A tokenizer makes these up for itself if its model lacks them.
        if type(token) is not int or not 0 <= token < size:
            listed_in.refuse(key, f"the model has no embedding for the added token {content!r}")
        if ids.get(content, token) != token or not (content in ids or UNUSED_PIECE.fullmatch(pieces[token])):
            listed_in.refuse(key, f"the added token {content!r} has the id of {pieces[token]!r}")
        if is_normalized and (normalized := normalize(content)) != content:
            listed_in.refuse(
                key, f"the added token {content!r} is normalised, so it takes every {normalized!r}"
            )
        pieces[token], ids[content] = content, token
        found.add(content)
        special.update([content] * is_special)
    return Vocabulary(pieces, sorted(found), sorted(special))


def added_token_entries(
    pieces: Sequence[str], added: Collection[str], special: Collection[str]
) -> dict[int, dict[str, Any]]:
    """The added and the special tokens by id, as both `tokenizer.json` and its options describe them."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added, special = set(added), set(special)
    return {
        token: {"content": piece, **flags, "special": piece in special}
        for token, piece in enumerate(pieces)
        if piece in added or piece in special
    }


def _added_tokens(files: HubFiles) -> Iterator[_AddedToken]:
    """Versions of `transformers` have listed them in four files. Those with an id come first."""
    options, token_map = _special_token_files(files)
    described, by_name = (
        files.settings(name, optional=True) for name in (TOKENIZER_FILE, "added_tokens.json")
    )
    for settings, key in ((options, "added_tokens_decoder"), (described, "added_tokens")):
        try:
            listed = settings.get(key, [])
            if isinstance(listed, dict):
                listed = [{**entry, "id": int(token)} for token, entry in listed.items()]
            tokens = [(entry["content"], entry["id"], entry.get("special", False)) for entry in listed]
        except (AttributeError, KeyError, TypeError, ValueError):
            settings.refuse(key, "it must give each token's id and content")
        if any(entry.get("single_word") for entry in listed):
            settings.refuse(key, "added tokens with single_word are not supported")
        for (content, token, is_special), entry in zip(tokens, listed, strict=True):
            is_normalized = entry.get("normalized", not is_special)
            yield _AddedToken(str(content), token, bool(is_special), settings, key, bool(is_normalized))
    for content, token in by_name.values.items():
        yield _AddedToken(content, token, False, by_name, content)
    for settings in (options, token_map):
        for key in _OTHER_SPECIAL_TOKENS:
            names = settings.get(key, [])
            if isinstance(names, dict) and "content" not in names:
                names = list(names.values())
            for name in names if isinstance(names, list) else [names]:
                yield _AddedToken(_content(name), None, True, settings, key)


def _special_token_files(files: HubFiles) -> list[JsonSettings]:
    return [files.settings(name, optional=True) for name in (OPTIONS_FILE, "special_tokens_map.json")]


def _content(token: Any) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)


# From `tokenizer.json` to SentencePiece.

_SPACE_NORMALIZERS = ("Replace", "Strip")  # They tidy spaces, which SentencePiece does by itself.
_LAST_SCORE = -1e9  # Of an unused piece, which must not come before a real merge.


def read_sentencepiece(files: HubFiles, kind: str) -> ModelProto:
    """The model in `tokenizer.json`, whose `kind` must be "Unigram" or "BPE". Each piece keeps its id."""
    described = files.settings(TOKENIZER_FILE)
    padding, unknown, end = role_pieces(files)
    description = ModelProto()
    try:
        model = described.values["model"]
        if model.get("type", kind) != kind:
            raise InputError(f"{described.path} holds a {model['type']} vocabulary, and not a {kind} one.")
        description.trainer_spec.model_type = TrainerSpec.ModelType.Value(kind.upper())
        description.trainer_spec.byte_fallback = has_bytes = bool(model.get("byte_fallback"))
        description.normalizer_spec.precompiled_charsmap = _read_normalizer(described)
        types = {unknown: PieceType.UNKNOWN, **dict.fromkeys((padding, end, "<s>"), PieceType.CONTROL)}
        types |= {f"<0x{byte:02X}>": PieceType.BYTE for byte in range(256 * has_bytes)}
        for token, (piece, score) in enumerate(model["vocab"] if kind == "Unigram" else _merge_scores(model)):
            if PLACEHOLDER.fullmatch(piece):
                description.pieces.add(piece=unused_pieces(token, token + 1)[0], type=PieceType.CONTROL)
            else:
                usual = PieceType.UNUSED if score is None else PieceType.NORMAL
                score = _LAST_SCORE if score is None else score
                description.pieces.add(piece=piece, score=score, type=types.get(piece, usual))
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{described.path} is damaged: it does not describe a {kind} vocabulary.") from error
    while description.pieces and UNUSED_PIECE.fullmatch(description.pieces[-1].piece):
        description.pieces.pop()
    open_sentencepiece(description.SerializeToString(), str(described.path))
    return description


def _merge_scores(model: Mapping[str, Any]) -> list[tuple[str, float | None]]:
    """SentencePiece first merges the pair that gives the piece of the highest score, so a score is a rank.

    A longer piece that no merge gives has no score.
    """
    ids, ranks = model["vocab"], dict[str, float]()
    if sorted(ids.values()) != list(range(len(ids))):
        raise ValueError("The ids have gaps.")
    for merge in model["merges"]:
        ranks.setdefault("".join(merge.split(" ") if isinstance(merge, str) else merge), -len(ranks))
    pieces = sorted(ids, key=ids.get)
    return [(piece, -len(ranks) if len(piece) == 1 else ranks.get(piece)) for piece in pieces]


def _read_normalizer(described: JsonSettings) -> bytes:
    normalizer, table = described.get("normalizer", {"normalizers": []}), b""
    for step in normalizer.get("normalizers", [normalizer]):
        if step["type"] == "Precompiled":
            table = base64.b64decode(step["precompiled_charsmap"] or "")
        elif step["type"] not in _SPACE_NORMALIZERS:
            described.refuse("normalizer", f"only SentencePiece's own is supported, and not {step['type']}")
    return table


# From SentencePiece to `tokenizer.json`.


def write_sentencepiece(
    model: bytes, pieces: Sequence[str], entries: Mapping[int, dict[str, Any]], frame: Sequence[str]
) -> dict[str, Any]:
    """The content of `tokenizer.json`.

    Args:
        pieces: the name of each id.
        entries: the added tokens, from `added_token_entries`.
        frame: the tokens of a sentence, among which "$A" stands for its own.
    """
    description = ModelProto.FromString(model)
    table = base64.b64encode(description.normalizer_spec.precompiled_charsmap).decode()
    spaces = {"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": "always", "split": True}
    template = [
        {"Sequence": {"id": "A", "type_id": 0}}
        if name == "$A"
        else {"SpecialToken": {"id": name, "type_id": 0}}
        for name in frame
    ]
    return {
        "version": "1.0",
        "added_tokens": [{"id": token, **entry} for token, entry in entries.items()],
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": table} if table else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]},
        "model": _write_pieces(description, pieces),
        "post_processor": {
            "type": "TemplateProcessing",
            "single": template,
            "pair": [*template, {"Sequence": {"id": "B", "type_id": 0}}, template[-1]],
            "special_tokens": {
                name: {"id": name, "ids": [pieces.index(name)], "tokens": [name]}
                for name in frame
                if name != "$A"
            },
        },
        "decoder": spaces,
    }


def _write_pieces(description: ModelProto, pieces: Sequence[str]) -> dict[str, Any]:
    scores = {each.piece: each.score for each in description.pieces if each.type == PieceType.NORMAL}
    (unknown,) = (each.piece for each in description.pieces if each.type == PieceType.UNKNOWN)
    if description.trainer_spec.model_type == TrainerSpec.UNIGRAM:
        return {
            "type": "Unigram",
            "unk_id": pieces.index(unknown),
            "vocab": [[piece, scores.get(piece, 0.0)] for piece in pieces],
            "byte_fallback": description.trainer_spec.byte_fallback,
        }
    merges = [
        [piece[:cut], piece[cut:]]
        for piece in sorted(scores, key=scores.__getitem__, reverse=True)
        for cut in range(1, len(piece))
        if piece[:cut] in scores and piece[cut:] in scores
    ]
    ids = {piece: token for token, piece in enumerate(pieces)}
    return {"type": "BPE", "unk_token": unknown, "fuse_unk": True, "vocab": ids, "merges": merges}
