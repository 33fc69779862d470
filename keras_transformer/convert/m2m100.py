"""M2M-100 and NLLB-200, which translate between any two of their languages.

Both are Marian's architecture with pre-norm and fairseq's sinusoids. A source begins with the token of its
language, and the decoder reads the token of the target's language after its start token. The two differ only
in their tokenizers.
"""

import re
from collections.abc import Mapping
from typing import Any

from keras_transformer.convert import hub_tokenizers
from keras_transformer.convert.family import HubModel
from keras_transformer.convert.hub import HubFiles, JsonSettings, Tensors
from keras_transformer.convert.hub_tokenizers import OPTIONS_FILE, TOKENIZER_FILE
from keras_transformer.convert.marian import (
    VOCABULARY_FILE,
    Marian,
    mapping_settings,
    piece_mapping,
    read_pieces,
)
from keras_transformer.text.pieces import SOURCE_FILE, MappedPieces, control_pieces
from keras_transformer.text.tokenizer import Tokenizer

# M2M-100's language tokens follow the pieces of vocab.json in this order. Its files need not list them.
_M2M_LANGUAGES = """
af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr ht hu
hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps pt
ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu
"""
_M2M_TOKEN, _NLLB_TOKEN = re.compile(r"__[a-z]+__"), re.compile(r"[a-z]{3}_[A-Z][a-z]{3}")
_NLLB_CLASSES = ("NllbTokenizer", "NllbTokenizerFast")
_SENTENCEPIECE_FILE = "sentencepiece.bpe.model"


class M2M100(Marian):
    name, model_types, model_class = "M2M-100", ("m2m_100",), "M2M100ForConditionalGeneration"
    starts_from_padding = False
    fixed_options: Mapping[str, Any] = {"normalize_first": True, "position_layout": "fairseq"}
    fixed_settings: Mapping[str, Any] = {"pad_token_id": 1}  # The positions are counted from the next number.
    defaults: Mapping[str, Any] = {
        **{"activation_function": "relu", "dropout": 0.1, "attention_dropout": 0.1},
        **{"scale_embedding": True, "pad_token_id": 1},
    }

    def drop_positions(self, tensors: Tensors, hidden_dim: int) -> None:
        """Older files store the table of positions, which `transformers` computes anew, as we do."""
        tensors.unused = {
            name: value for name, value in tensors.unused.items() if "embed_positions" not in name
        }

    def read_tokenizer(self, files: HubFiles, config: JsonSettings, generation: JsonSettings) -> Tokenizer:
        options = files.settings(OPTIONS_FILE, optional=True)
        options.expect("tokenizer_class", "M2M100Tokenizer", *_NLLB_CLASSES)
        options.expect("sp_model_kwargs", {})
        options.expect("language_codes", "m2m100")
        options.expect("legacy_behaviour", False)
        if is_nllb := options.get("tokenizer_class") in _NLLB_CLASSES:
            description = hub_tokenizers.read_sentencepiece(files, "BPE")
            model, own = description.SerializeToString(), [each.piece for each in description.pieces]
        else:
            model = hub_tokenizers.read_model_file(files, _SENTENCEPIECE_FILE)
            control_pieces(model, str(files.folder / _SENTENCEPIECE_FILE))
            own = [*read_pieces(files), *(f"__{code}__" for code in _M2M_LANGUAGES.split())]

        vocabulary = hub_tokenizers.with_added_tokens(files, own, config.integer("vocab_size"))
        languages = list(filter((_NLLB_TOKEN if is_nllb else _M2M_TOKEN).fullmatch, vocabulary.pieces))
        built_in = {*languages, "<s>", *(["<mask>"] if is_nllb else [])}  # Typed in a text, these stay text.
        added = [piece for piece in vocabulary.added_tokens if piece not in built_in]
        if is_nllb and (added or not languages):  # Its tokenizer would give the space before one an id too.
            files.settings(TOKENIZER_FILE).refuse("added_tokens", "NLLB's must be the codes of its languages")
        mapping = piece_mapping(files, config, generation, vocabulary, starts_from_end=True)
        mapping = mapping._replace(
            added_tokens=added,
            special_tokens=[piece for piece in mapping.special_tokens if piece not in languages],
            language_tokens=languages,
            clean_up_spaces=mapping.clean_up_spaces and not is_nllb,
        )
        return _with_stored_languages(Tokenizer(MappedPieces(model, model, mapping)), options, generation)

    def write_tokenizer(self, tokenizer: Tokenizer, into: HubModel) -> None:
        model, pieces, settings = (
            tokenizer.files()[SOURCE_FILE],
            tokenizer.pieces,
            mapping_settings(tokenizer),
        )
        source, target = tokenizer.prefix or tokenizer.language_tokens[0], tokenizer.target_token
        settings |= {"src_lang": source.strip("_"), "tgt_lang": target and target.strip("_")}
        if _NLLB_TOKEN.fullmatch(source):
            entries, frame = settings["added_tokens_decoder"], (source, "$A", pieces[tokenizer.end_id])
            into.tokenizer_files[TOKENIZER_FILE] = hub_tokenizers.write_sentencepiece(
                model, pieces, entries, frame
            )
            into.tokenizer_files[OPTIONS_FILE] = {"tokenizer_class": "NllbTokenizer", **settings}
        else:
            own = pieces[: pieces.index(tokenizer.language_tokens[0])]
            into.tokenizer_files[VOCABULARY_FILE] = {piece: token for token, piece in enumerate(own)}
            into.tokenizer_files[_SENTENCEPIECE_FILE] = model
            into.tokenizer_files[OPTIONS_FILE] = {"tokenizer_class": "M2M100Tokenizer", **settings}
        into.generation["forced_bos_token_id"] = pieces.index(target) if target else None

    def has_tokenizer(self, tokenizer: Tokenizer) -> bool:
        return bool(tokenizer.language_tokens)


def _with_stored_languages(
    tokenizer: Tokenizer, options: JsonSettings, generation: JsonSettings
) -> Tokenizer:
    """A model that was fine-tuned for one pair may name it.

    `transformers` saves English as the source of any other, so a source counts only together with a target.
    """
    by_code = {piece.strip("_"): piece for piece in tokenizer.language_tokens}
    source, target = (by_code.get(str(options.get(key))) for key in ("src_lang", "tgt_lang"))
    if (forced := generation.get("forced_bos_token_id")) is not None:
        if forced not in map(tokenizer.pieces.index, tokenizer.language_tokens):
            generation.refuse("forced_bos_token_id", "it is not the token of a language")
        target = tokenizer.pieces[forced]
    tokenizer = tokenizer.with_prefix(target and source)
    tokenizer.target_token = target
    return tokenizer
