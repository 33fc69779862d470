"""Marian models that Hugging Face's own classes build, from generated text, and what they make of a text."""

import io
import json
import random

import numpy as np
import sentencepiece
from toys import toy_corpus

TAGS = (">>deu<<", ">>eng<<")
SIZES = {
    "d_model": 32,
    "encoder_layers": 2,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 64,
    "decoder_ffn_dim": 64,
}


def train_pieces(sentences, **options):
    """A unigram model that normalises with NFKC, like those of OPUS-MT."""
    model = io.BytesIO()
    options = {"vocab_size": 45, "hard_vocab_limit": False, "num_threads": 1, "minloglevel": 2, **options}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(sentences), model_writer=model, **options)
    return model.getvalue()


def write_tokenizer(folder, size=None):
    """As in OPUS-MT, the end token is first, padding is last, and no id is SentencePiece's own."""
    from transformers import MarianTokenizer

    folder.mkdir(parents=True, exist_ok=True)
    pieces = {*TAGS, "两", "<s>", "▁'s", "▁n't", "▁'", "▁,", "\u3000"}
    for name, sentences in zip(("source", "target"), zip(*toy_corpus(500), strict=True), strict=True):
        (folder / f"{name}.spm").write_bytes(train_pieces(sentences))
        model = sentencepiece.SentencePieceProcessor(str(folder / f"{name}.spm"))
        pieces.update(model.id_to_piece(list(range(3, model.vocab_size()))))
    pieces = sorted(pieces)
    pieces += [f"▁filler{number}" for number in range((size or 0) - len(pieces) - 3)]
    random.Random(0).shuffle(pieces)
    ids = {piece: token for token, piece in enumerate(["</s>", "<unk>", *pieces, "<pad>"])}
    (folder / "vocab.json").write_text(json.dumps(ids))
    tokenizer = MarianTokenizer(*(str(folder / name) for name in ("source.spm", "target.spm", "vocab.json")))
    tokenizer.save_pretrained(folder)
    return tokenizer


def new_model(tokenizer, **options):
    import torch
    from transformers import MarianConfig, MarianMTModel

    torch.manual_seed(0)
    torch.set_num_threads(1)
    padding = tokenizer.pad_token_id
    settings = {"activation_function": "swish", "scale_embedding": True, "max_position_embeddings": 512}
    ids = {"vocab_size": len(tokenizer), "pad_token_id": padding, "decoder_start_token_id": padding}
    model = MarianMTModel(MarianConfig(**{**SIZES, "dropout": 0.0, **settings, **ids, **options}))
    model.generation_config.update(bad_words_ids=[[padding]], num_beams=6, max_length=512)
    with torch.no_grad():
        for weight in [model.final_logits_bias, *(each for each in model.parameters() if each.ndim == 1)]:
            weight += 0.1 * torch.randn_like(weight)
    return model.eval()


def tagged_corpus(size, seed=0):
    """`toy_corpus`, in which ">>eng<<" asks for a copy of the source."""
    choose = random.Random(seed).choice
    return [
        choose([(source, target), (f">>deu<< {source}", target), (f">>eng<< {source}", source)])
        for source, target in toy_corpus(size, seed)
    ]


def train_briefly(model, tokenizer, batch_of):
    """`batch_of(step)` gives the tokenizer's tensors for some pairs."""
    import torch

    optimizer = torch.optim.Adam(model.parameters())
    for step in range(300):
        optimizer.param_groups[0]["lr"] = 0.01 * min((step + 1) / 30, 1 - step / 300)
        batch = batch_of(step)
        batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
        if model.config.model_type == "marian":
            model.model.shared.weight.data[tokenizer.pad_token_id] = 0


def as_batch(tokenizer, pairs):
    sources, targets = map(list, zip(*pairs, strict=True))
    return tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")


def write_trained(folder):
    tokenizer = write_tokenizer(folder)
    model = new_model(tokenizer, init_std=0.1)
    train_briefly(model, tokenizer, lambda step: as_batch(tokenizer, tagged_corpus(32, step)))
    model.save_pretrained(folder)


class Reference:
    """Hugging Face's model and tokenizer, as they load a folder. `prefix` goes before every source.

    `languages` are the tokenizer's `src_lang` and `tgt_lang`, for a model that has language tokens.
    """

    def __init__(self, folder, prefix="", **languages):
        import torch
        from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

        self.tokenizer, self.prefix = AutoTokenizer.from_pretrained(folder, **languages), prefix
        self.model, report = AutoModelForSeq2SeqLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        assert not report["missing_keys"]
        self.model.requires_grad_(False)
        # The language token that a target begins with, if any.
        self.forced = self.tokenizer(text_target="")["input_ids"][:-1]

    def greedy(self, sources, **settings):
        batch = self.tokenizer([self.prefix + text for text in sources], padding=True, return_tensors="pt")
        after_start = self.model.generate(**batch, num_beams=1, **settings)[:, 1 + len(self.forced) :]
        return [text.strip() for text in self.tokenizer.batch_decode(after_start, skip_special_tokens=True)]

    def run(self, pairs):
        """The model's two inputs, its labels and its logits."""
        batch = as_batch(self.tokenizer, [(self.prefix + source, target) for source, target in pairs])
        labels = batch["labels"].numpy()
        shifted = np.pad(
            labels[:, :-1], [(0, 0), (1, 0)], constant_values=self.model.config.decoder_start_token_id
        )
        return (batch["input_ids"].numpy(), shifted), labels, self.model(**batch).logits.numpy()

    def log_probabilities(self, pairs):
        import torch

        _, labels, logits = self.run(pairs)
        padding = self.tokenizer.pad_token_id
        negative_log_likelihood = torch.nn.CrossEntropyLoss(ignore_index=padding, reduction="none")
        return (
            -negative_log_likelihood(torch.tensor(logits).transpose(1, 2), torch.tensor(labels))[
                :, len(self.forced) :
            ]
            .sum(1)
            .numpy()
        )


def edit_json(path, **changes):
    values = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps({**values, **changes}))
