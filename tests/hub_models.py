"""A small model of each family, which `transformers` builds, trains on generated text and saves.

Each has learnt to translate `toy_corpus` into German, and to copy it when it is asked for English.
"""

import json
import random

import marian_models
import sentencepiece
from marian_models import SIZES, Reference, as_batch, train_briefly, train_pieces
from toys import toy_corpus

TEXTS = [f"{text}:" for pair in toy_corpus(500) for text in pair]
# For each family and target language, the arguments of its `Reference`.
TASKS = {
    "t5": {"de": {"prefix": "hund: "}, "en": {"prefix": "dog: "}},
    "marian": {"de": {"prefix": ">>deu<< "}, "en": {"prefix": ">>eng<< "}},
    "m2m100": {code: {"src_lang": "en", "tgt_lang": code} for code in ("de", "en")},
    "nllb": {code[:2]: {"src_lang": "eng_Latn", "tgt_lang": code} for code in ("deu_Latn", "eng_Latn")},
}


def reference(folder, family, language="de"):
    return Reference(folder, **TASKS[family][language])


def write_trained(folder, family):
    if family == "marian":
        return marian_models.write_trained(folder)
    tokenizer = write_tokenizer(folder, family)
    model = (
        new_t5(len(tokenizer) + 5)
        if family == "t5"
        else new_m2m100(len(tokenizer) + 108 * (family == "m2m100"))
    )

    def batch_of(step):
        language = random.Random(step).choice(["de", "en"])
        task = dict(TASKS[family][language])
        prefix = task.pop("prefix", "")
        for name, code in task.items():
            setattr(tokenizer, name, code)
        pairs = [
            (prefix + source, target if language == "de" else source)
            for source, target in toy_corpus(32, step)
        ]
        return as_batch(tokenizer, pairs)

    train_briefly(model, tokenizer, batch_of)
    return model.save_pretrained(folder)


def write_tokenizer(folder, family):
    """Of T5's and NLLB's, only `tokenizer.json` is left, as after `save_pretrained`."""
    import transformers

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ("spiece.model" if family == "t5" else "sentencepiece.bpe.model")
    roles = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    path.write_bytes(
        train_pieces(TEXTS, **(roles if family == "t5" else {"model_type": "bpe", "vocab_size": 110}))
    )
    if family == "m2m100":
        pieces = sentencepiece.SentencePieceProcessor(str(path))
        own = pieces.id_to_piece(list(range(3, pieces.vocab_size())))
        ids = {piece: token for token, piece in enumerate(["<s>", "<pad>", "</s>", "<unk>", *sorted(own)])}
        (folder / "vocab.json").write_text(json.dumps(ids))
        tokenizer = transformers.M2M100Tokenizer(str(folder / "vocab.json"), str(path))
    elif family == "nllb":
        codes = ["ace_Arab", "deu_Latn", "eng_Latn", "por_Latn"]
        tokenizer = transformers.NllbTokenizer.from_pretrained(folder, extra_special_tokens=codes)
    else:
        tokenizer = transformers.T5Tokenizer.from_pretrained(folder)
    if family != "m2m100":
        path.unlink()
    tokenizer.save_pretrained(folder)
    return tokenizer


def new_t5(size):
    import torch
    from transformers import T5Config, T5ForConditionalGeneration

    torch.manual_seed(0)
    torch.set_num_threads(1)
    tasks = {f"translation_en_to_{code}": task for code, task in TASKS["t5"].items()}
    sizes = {"vocab_size": size, "d_model": 32, "d_kv": 12, "d_ff": 64, "num_heads": 2, "num_layers": 1}
    return T5ForConditionalGeneration(
        T5Config(**sizes, decoder_start_token_id=0, task_specific_params=tasks)
    ).eval()


def new_m2m100(size, **options):
    import torch
    from transformers import M2M100Config, M2M100ForConditionalGeneration

    torch.manual_seed(0)
    torch.set_num_threads(1)
    settings = {
        **SIZES,
        "vocab_size": size,
        "init_std": 0.1,
        "encoder_layerdrop": 0.0,
        "decoder_layerdrop": 0.0,
    }
    return M2M100ForConditionalGeneration(M2M100Config(**{**settings, **options})).eval()
