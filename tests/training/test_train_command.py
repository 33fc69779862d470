"""`keras-transformer train`, in this process."""

import json
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
from toys import toy_corpus

import keras_transformer
from keras_transformer import InputError, Translator
from keras_transformer.machine import Machine
from keras_transformer.training import defaults, run
from keras_transformer_cli import main


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    """Works in a folder that holds `toy.tsv`, and without compiling, since the runs are a few steps long."""
    monkeypatch.chdir(tmp_path)
    Path("toy.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in toy_corpus(30)))
    tf.config.run_functions_eagerly(True)
    yield Path("toy.tsv")
    tf.config.run_functions_eagerly(False)


pytestmark = pytest.mark.filterwarnings("ignore:Even though the `tf.config.experimental_run_functions")


@pytest.fixture
def train(capsys):
    def run(flags, status=0):
        assert main(["train", *flags.split()]) == status
        return capsys.readouterr()

    return run


def resolved(folder):
    return tomllib.loads(Path(folder, "resolved.toml").read_text())


def test_a_run_from_a_file_and_flags_goes_on_and_refuses_changes(train, corpus):
    Path("run.toml").write_text(
        'train = "toy.tsv"\nnum_layers = 1\nhidden_dim = 64\nsteps = 99\nbeam_size = 2'
    )
    command = "--config run.toml --output run --hidden-dim 16"
    result, notices = train(f"{command} --epochs 2 --batch-tokens 900")
    assert result.startswith("The best model in")
    assert result.count("\n") == 1
    for notice in (
        "30 pairs",
        "Picked",
        "--preset mini",
        "--task translation",
        "Held out",
        "Step 2 of 2",
        "left",
        "Validation at",
    ):
        assert notice in notices
    first, translator = resolved("run"), Translator.load("run")
    assert (first["hidden_dim"], first["epochs"], first["dropout"], first["optimizer"]) == (
        16,
        2,
        0.0,
        "muon",
    )
    assert (translator.model.hidden_dim, translator.options.beam_size) == (16, 2)

    again, notices = train(f"{command} --epochs 2")
    assert again == result
    assert "already complete" in notices

    assert "`hidden_dim` was 16 and is now 64" in train("--config run.toml --output run", 2).err
    assert "`vocabulary_size` was" in train("--output run --vocabulary-size 301", 2).err
    Path("other.tsv").write_text(corpus.read_text().replace("hund", "wolf"))
    assert "the corpus has changed" in train("--output run --train other.tsv", 2).err
    Path("edited").mkdir()
    Path("edited", corpus.name).write_text(Path("other.tsv").read_text())
    assert "the corpus has changed" in train(f"--output run --train edited/{corpus.name}", 2).err
    assert resolved("run") == first

    assert "Resumed from step 2\n" in train("--output run --epochs 9").err
    assert resolved("run") == {**first, "epochs": 9}  # A new run of this length would get more dropout.
    rows = json.loads(Path("run/history.json").read_text())["validations"]
    assert [(row["epoch"], row["average_of"]) for row in rows] == [(2, None), (9, None), (9, [2, 9])]


@pytest.mark.usefixtures("stand_in_translator")
def test_fine_tuning_begins_a_new_run_from_the_weights(train, translator):
    Translator(translator.model, translator.tokenizer, length_penalty=1.5).save("start")
    flags = "--train toy.tsv --output run --init-from start --steps 1"
    assert "leave `hidden_dim` out" in train(f"{flags} --hidden-dim 64", 2).err
    train(f"{flags} --dropout 0.1")

    tuned = Translator.load("run", "last")
    assert tuned.tokenizer.fingerprint() == translator.tokenizer.fingerprint()
    assert tuned.model.architecture() == {**translator.model.architecture(), "dropout": 0.1}
    assert tuned.options.length_penalty == 1.5
    # The first step of a fresh Adam moves a weight by the learning rate.
    moved = np.abs(tuned.model.get_weights()[0] - translator.model.get_weights()[0])
    assert moved.max() == pytest.approx(0.0001, rel=0.01)

    train("--train toy.tsv --output next --init-from run --steps 1")
    assert sorted(path.name for path in Path("next/checkpoints").iterdir()) == [
        "step-00000000",
        "step-00000001",
    ]


@pytest.mark.usefixtures("stand_in_translator")
def test_a_fine_tuning_run_goes_on_after_its_parent_folder_has_moved(train, model_folder, corpus):
    shutil.copytree(model_folder, "old/start")
    shutil.copytree(model_folder, "other/start")
    shutil.copy(corpus, "old")
    flags = "--train {0}/toy.tsv --output {0}/run --init-from {1}/start --steps 1"
    train(flags.format("old", "old"))
    assert "`init_from` was" in train(flags.format("old", "other"), 2).err
    Path("old").rename("new")
    assert "Resumed from step 1" in train(flags.format("new", "new")).err
    assert resolved("new/run")["init_from"] == str(Path("new/start").absolute())


def test_fine_tuning_that_does_harm_keeps_the_model_that_it_started_from(train, model_folder, translator):
    result, notices = train(
        f"--train toy.tsv --output run --init-from {model_folder} --steps 2 --learning-rate 1"
    )
    assert "Validation at step 0" in notices
    assert "the one that the run started from" in result
    assert all(
        map(np.array_equal, Translator.load("run").model.get_weights(), translator.model.get_weights())
    )
    assert "Validation at step 0" not in train("--output run --steps 3").err
    rows = json.loads(Path("run/history.json").read_text())["validations"]
    assert [row["step"] for row in rows if not row["average_of"]] == [0, 2, 3]


@pytest.mark.usefixtures("stand_in_translator")
def test_fine_tuning_that_fails_in_its_first_step_can_start_again_otherwise(train, model_folder, monkeypatch):
    flags = f"--train toy.tsv --output run --init-from {model_folder} --steps 1 --batch-tokens"
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(keras_transformer.Transformer, "train_step", mock.Mock(side_effect=MemoryError))
        train(f"{flags} 900")
    train(f"{flags} 200")
    assert resolved("run")["batch_tokens"] == 200


def test_lora_from_python_resumes_from_the_command_line(train, model_folder, translator, corpus):
    tuned = keras_transformer.train(corpus, Path("run"), init_from=model_folder, lora_rank=2, steps=1)
    assert "Resumed from step 1" in train("--output run --steps 2").err
    assert "`lora_rank` was 2 and is now 4" in train("--output run --lora-rank 4", 2).err
    weights = Translator.load("run", "last").model.named_weights()
    assert tuned.model.architecture()["lora_rank"] == 2
    assert all(np.array_equal(weights[name], old) for name, old in translator.model.named_weights().items())
    assert all(weight.numpy().any() for name, weight in weights.items() if name.endswith("lora_kernel_b"))
    with pytest.raises(InputError, match="Did you mean 'epochs'"):
        keras_transformer.train(corpus, "other", epoch=1)


def test_the_options_of_the_layers_are_flags(train):
    flags = "--position-encoding rotary --normalization rms --gated --no-use-bias --num-key-value-heads 2"
    train(f"--train toy.tsv --output run --steps 1 --num-layers 1 --hidden-dim 16 {flags}")
    options = Translator.load("run").model.options
    assert (options.position_encoding, options.normalization, options.gated) == ("rotary", "rms", True)
    assert (options.use_bias, options.num_key_value_heads) == (False, 2)


KILLED_IN_STEP_8 = """
import os, signal, sys
import tensorflow as tf
from keras_transformer.training.monitoring import Progress
from keras_transformer.machine import Machine
from keras_transformer.training import defaults, run
from keras_transformer_cli import main

def kill(self, batch, logs):
    if self.model.step == 8:
        os.kill(os.getpid(), signal.SIGKILL)

tf.config.run_functions_eagerly(True)
Progress.on_train_batch_end = kill
main(sys.argv[1:])
"""
MIXTURE = """
    --corpus toy.tsv weight=2 tag=de --corpus toy.tsv weight=1 tag=en reverse=true --clean
    --valid-set valid.tsv name=de tag=de --valid-set valid.tsv name=en tag=en reverse=true
    --subword-dropout 0.1 --upper-case 0.1 --title-case 0.1 --copy-strings 0.2 --batch-tokens 300
    --num-layers 1 --hidden-dim 16 --steps 12 --checkpoint-every 7 --average-checkpoints 1
"""


@pytest.mark.end_to_end
@pytest.mark.usefixtures("stand_in_translator")
def test_an_augmented_mixture_that_is_killed_ends_as_an_unbroken_run_does(train, read_events):
    Path("valid.tsv").write_text("Red dog.\tRot hund.\n")
    train(f"{MIXTURE} --output unbroken")
    command = [sys.executable, "-c", KILLED_IN_STEP_8, "train", *MIXTURE.split(), "--output", "run"]
    assert subprocess.run(command, timeout=400).returncode == -signal.SIGKILL
    assert "`upper_case` was 0.1" in train("--output run --upper-case 0.2", 2).err
    other_weights = MIXTURE.replace("weight=2", "weight=5")
    assert "the batching has changed" in train(f"{other_weights} --output run", 2).err
    assert "Resumed from step 7\n" in train("--output run").err

    last = "checkpoints/step-00000012/weights.safetensors"
    assert Path("run", last).read_bytes() == Path("unbroken", last).read_bytes()
    row = json.loads(Path("run/history.json").read_text())["validations"][-1]
    assert row["epoch"] > 2 and list(row["sets"]) == ["de", "en"]
    assert read_events("run/logs/validation")["validation/en/loss"] == [
        (12, pytest.approx(row["sets"]["en"]["loss"]))
    ]


@pytest.mark.end_to_end
@pytest.mark.usefixtures("stand_in_translator")
def test_a_sentencepiece_model_without_padding_frozen_layers_and_attention_images(train, corpus, read_events):
    sentencepiece.SentencePieceTrainer.train(input=corpus, model_prefix="own", vocab_size=36, minloglevel=2)
    flags = """--train toy.tsv --output run --steps 2 --num-layers 1 --hidden-dim 16 --checkpoint-every 1
        --average-checkpoints 1 --sentencepiece-model own.model --attention-images 1 --freeze"""
    assert "no such layer" in train(f"{flags} encode", 2).err
    train(f"{flags} encoder */feed_forward")

    before, after = (Translator.load(path) for path in sorted(Path("run/checkpoints").iterdir()))
    assert after.tokenizer.encode("Red dog.") == sentencepiece.SentencePieceProcessor("own.model").encode(
        "Red dog."
    )
    assert after.model.named_weights()["encoder/block_0/feed_forward/network/contract/kernel"].numpy().any()
    assert after.model.padding_id == after.tokenizer.padding_id == 36
    for name, weight in after.model.named_weights().items():
        is_frozen = name.startswith("encoder/") or "/feed_forward/" in name
        assert np.array_equal(weight, before.model.named_weights()[name]) == is_frozen, name
    assert list(read_events("run/logs/attention")) == ["attention/1"]
    runs = {path.parent.name: read_events(path.parent) for path in Path("run/logs").rglob("events.*")}
    assert runs.keys() == {"training", "validation", "embeddings", "attention"}
    sessions = [runs[name]["_hparams_/session_start_info"] for name in ("training", "validation")]
    assert sessions[0] == sessions[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--train toy.tsv", "--output"),
        ("--output run", "--train"),
        ("--output run --train missing.tsv", "missing.tsv"),
        ("--output run --config missing.toml", "missing.toml"),
        ("--output toy.tsv --train toy.tsv", "Give a new folder"),
        ("--output run --train toy.tsv --init-from nowhere", "nowhere does not exist"),
        ("--output run --train toy.tsv --lora-rank 2", "`lora_rank` freezes"),
        ("--output run --train toy.tsv --num-heads 3", "a divisor of hidden_dim=128"),
        ("--output run --train toy.tsv --length-penalty 11", "from 0 to 10"),
        ("--output run --corpus toy.tsv --corpus empty.tsv", "empty.tsv"),
        ("--output run --corpus toy.tsv weight=0", "`weight` must be positive"),
        (
            "--output run --corpus toy.tsv tag=de --valid toy.tsv",
            "needs a tag that the training corpora have: >>de<<",
        ),
        ("--output run --train toy.tsv --valid toy.tsv --clean", "30 for overlap. That is more than 50%"),
        ("--output run --train toy.tsv --exclude toy.tsv", "`exclude` has an effect only with cleaning"),
        ("--output run --train toy.tsv --clean --min-score -3", "both `score_model` and `min_score`"),
        ("--output run --train toy.tsv --sentencepiece-model toy.tsv", "not a SentencePiece model"),
        ("--output run --train toy.tsv --sentencepiece-model m --vocabulary-size 400", "Leave one out"),
    ],
)
def test_a_mistake_is_explained_before_long_work(train, flags, message):
    Path("empty.tsv").touch()
    result, notices = train(flags, 2)
    assert not result
    assert message in notices.splitlines()[-1]
    assert "Learning the vocabulary" not in notices


@pytest.mark.usefixtures("stand_in_translator")
def test_the_hardwares_options_reach_the_model_and_a_resumed_run_keeps_them(train, monkeypatch):
    compiled, compile = [], keras_transformer.Transformer.compile

    def noting(model, *arguments, **options):
        compiled.append((options["jit_compile"], options["accumulation_steps"]))
        compile(model, *arguments, **options)

    monkeypatch.setattr(keras_transformer.Transformer, "compile", noting)
    monkeypatch.setattr(defaults, "needed_bytes", lambda model, layout, parts: 200 // parts)
    monkeypatch.setattr(run, "this_machine", lambda: Machine(cores=2, memory=100))
    notices = train("--train toy.tsv --output run --num-layers 1 --hidden-dim 16 --steps 1 --no-xla").err
    assert "Picked --accumulation-steps 3\n" in notices
    monkeypatch.setattr(run, "this_machine", lambda: Machine(cores=2, memory=1000))
    train("--output run")  # Other parts would give other dropout.
    train("--output run --xla")
    assert compiled == [(False, 3), (False, 3), (True, 3)]


@pytest.mark.usefixtures("stand_in_translator")
def test_a_weighted_mixture_that_earlier_readers_tokenised_resumes(train):
    corpora = "--corpus toy.tsv weight=3 --corpus toy.tsv weight=1 reverse=true"
    train(f"{corpora} --output run --num-layers 1 --hidden-dim 16 --steps 1")
    (manifest,) = Path("run/tokens").glob("*/tokens.json")
    fields = json.loads(manifest.read_text())
    del fields["checksum"]
    manifest.write_text(json.dumps({**fields, "readers": 1}))
    notices = train("--output run --steps 2").err
    assert "Resumed from step 1\n" in notices and "WARNING" not in notices


def test_a_corpus_of_answers_makes_a_model_of_text(train):
    answers = [(source.split()[0], " ".join([target] * 14)) for source, target in toy_corpus(30)]
    Path("answers.tsv").write_text("".join(f"{question}\t{answer}\n" for question, answer in answers))
    with mock.patch.object(
        Translator, "translate_nbest", return_value=[[mock.Mock(translation="")]]
    ) as search:
        Path("valid.tsv").write_text("Dog\tHund.\n")
        notices = train("--train answers.tsv --valid valid.tsv --output run --steps 1 --num-layers 1").err
    assert "much longer than their sources" in notices and "--task text" in notices
    translator = Translator.load("run")
    longest = max(map(len, translator.tokenizer.encode([answer for _, answer in answers])))
    assert translator.options.task == resolved("run")["task"] == search.call_args.kwargs["task"] == "text"
    assert translator.options.max_extra_tokens == search.call_args.kwargs["max_extra_tokens"] >= longest > 50
