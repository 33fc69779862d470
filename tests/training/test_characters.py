"""Fine-tuning a model whose vocabulary lacks some of the corpus's characters."""

import shutil
import unicodedata

import numpy as np
import pytest
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from toys import toy_corpus

from keras_transformer import Tokenizer, Translator, train
from keras_transformer.model.copies import assign_weights
from keras_transformer.storage.model_folder import Stored
from keras_transformer.training.characters import weights_for, with_needed_characters


@pytest.fixture(scope="module")
def start(translator):
    """The trained toy model, with a vocabulary that can no longer spell in bytes."""
    description = ModelProto.FromString(translator.tokenizer.files()["sentencepiece.model"])
    description.trainer_spec.byte_fallback = False
    for piece in description.pieces:
        piece.type = piece.CONTROL if piece.type == piece.BYTE else piece.type
    return Translator(translator.model, Tokenizer(description.SerializeToString()))


def respelt(pairs):
    return [(source, target.replace("hund", "hundœ").replace("katze", "katzeÀ")) for source, target in pairs]


def test_only_visible_characters_of_several_pairs_get_ids(start):
    decomposed = unicodedata.normalize("NFD", "kÀtze")
    corpus = [("dog œ", "hund\u200b"), ("dog\u200b", "hœnd"), ("cat", decomposed), ("cat ñ", decomposed)]
    tokenizer = with_needed_characters(start.tokenizer, corpus)
    assert tokenizer.pieces == [*start.tokenizer.pieces, "À", "œ"]
    assert tokenizer.decode(tokenizer.encode("hœnd Àœ katzÀ")) == "hœnd Àœ katzÀ"
    assert tokenizer.encode("Rot hund rennt.") == start.tokenizer.encode("Rot hund rennt.")
    assert with_needed_characters(tokenizer, corpus) is tokenizer


def test_a_new_character_changes_no_other_logit_and_is_never_the_likeliest(start):
    tokenizer = start.tokenizer.with_characters(["À", "œ", "Ä"])
    model = type(start.model)(**{**start.model.architecture(), "vocabulary_size": tokenizer.vocabulary_size})
    assign_weights(model, weights_for(tokenizer, Stored(start.model, start.tokenizer, start.options)))
    ids = np.random.default_rng(0).integers(1, start.tokenizer.vocabulary_size, (8, 9))
    before, after = start.model((ids, ids)).numpy(), model((ids, ids)).numpy()
    np.testing.assert_allclose(after[..., :-3], before, atol=1e-5)
    assert np.array_equal(after.argmax(-1), before.argmax(-1))


def test_lora_learns_to_write_them_and_resumes_exactly(start, tmp_path):
    start.save(tmp_path / "start")
    for name, pairs in (("train", toy_corpus(1000, 7)), ("valid", toy_corpus(20, 8))):
        lines = (f"{source}\t{target}\n" for source, target in respelt(pairs))
        (tmp_path / f"{name}.tsv").write_text("".join(lines), encoding="utf-8")
    run, files = tmp_path / "run", {name: tmp_path / f"{name}.tsv" for name in ("train", "valid")}
    options = {"lora_rank": 4, "learning_rate": 0.02, "warmup_steps": 10, "batch_tokens": 300, "xla": False}
    lengths = {"steps": 200, "checkpoint_every": 100, "validate_every": 200, "average_checkpoints": 1}
    tuned = train(output=run, init_from=tmp_path / "start", **files, **options, **lengths)
    assert tuned.tokenizer.added_characters == ["À", "œ"]
    assert tuned.translate(["Red dog runs.", "Big cat."]) == ["Rot hundœ rennt.", "Groß katzeÀ."]
    table = tuned.model.source_embedding.embeddings.numpy()
    assert np.array_equal(table[:-2], start.model.source_embedding.embeddings.numpy())

    shutil.rmtree(run / "checkpoints" / "step-00000200")
    resumed = train(output=run)
    assert all(map(np.array_equal, resumed.model.get_weights(), tuned.model.get_weights()))
