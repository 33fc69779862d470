"""Flags, TOML files, the automatic choices and the paper's recipes."""

from pathlib import Path

import pytest

from keras_transformer import InputError
from keras_transformer.options.training import OPTIONS, Configuration
from keras_transformer.training import defaults
from keras_transformer_cli.parser import parse

ROOT = Path(__file__).parents[2]


def test_every_key_is_a_flag():
    flags = vars(parse(["train"]))
    assert flags == {"command": "models:train", "config": None, **dict.fromkeys(OPTIONS)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat = 1", "unknown key 'learning_rat'. Did you mean 'learning_rate'"),
        ("batch-tokens = 1", "Did you mean 'batch_tokens'"),
        ("[model]\nnum_layers = 1", r"table \[model\]"),
        ("epochs = 1\nseed =", "not a TOML file"),
        ('epochs = "5"', "`epochs` must be an integer"),
        ("epochs = true", "`epochs` must be an integer"),
        ("steps = 0", "`steps` must be positive"),
        ("learning_rate = nan", "`learning_rate` must be positive"),
        ("dropout = 1", "below 1"),
        ('preset = "huge"', "one of base, big"),
        ("train = []", "one file of pairs"),
        ("epochs = 1\nsteps = 1", "not both"),
        ('train = "a"\ncorpus = "b"', "`train` or as `corpus`, not both"),
        ('corpus = ["a.tsv", "b.tsv"]', "a list of tables"),
        ('[corpus]\nfiles = "a"', r"Write \[\[corpus\]\]"),
        ('[[corpus]]\nfiles = "a"\nepochs = 3', "number 1.*unknown key 'epochs'.*above the first table"),
        ("[[corpus]]\nweight = 1", "`files` must be one file"),
        *[
            (f'[[corpus]]\nfiles = "a"\nweight = {w}', "`weight` must be")
            for w in ("0", "-1", "nan", "inf", '"2"')
        ],
        ('corpus = [{files = "a", weight = 2}, {files = "b"}]', "every corpus of the mixture a `weight`"),
        ('corpus = [["a", "weight=heavy"]]', "`weight` must be a number"),
        ('corpus = [["a", "wieght=2"]]', "Did you mean 'weight'"),
        ('corpus = [["a", "tag=de", "b", "tag=fr"]]', "`tag` is given twice"),
        ('corpus = [["a", "tag=d e"]]', "`tag` must be"),
        ('valid_set = [["a", "name=x"], ["b", "name=x"]]', "a `name` of its own"),
        ('skip_rules = ["copies"]', "some of copy,"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(InputError, match=f"run.toml.*{message}"):
        Configuration.read(tmp_path / "run.toml")


def test_a_configuration_is_read_as_it_was_written(tmp_path):
    options = Configuration(train=['a "b"\\ 狗🐕.tsv'], learning_rate=1e-5, reverse=False, dropout=0)
    options.write(tmp_path / "run.toml")
    assert Configuration.read(tmp_path / "run.toml") == options


def test_a_mixture_is_the_same_from_flags_a_file_and_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tag=b.tsv").touch()
    flags = (
        "train --corpus a.en a.de weight=3 tag=de --corpus tag=b.tsv weight=0.5 reverse=true skip-rules=copy"
    )
    from_flags = Configuration(corpus=parse(flags.split()).corpus)
    Path("run.toml").write_text(
        '[[corpus]]\nfiles = ["a.en", "a.de"]\nweight = 3\ntag = "de"\n'
        '[[corpus]]\nfiles = "tag=b.tsv"\nweight = 0.5\nreverse = true\nskip_rules = ["copy"]'
    )
    second = {"files": Path("tag=b.tsv"), "weight": 0.5, "reverse": True, "skip_rules": ("copy",)}
    from_python = Configuration(corpus=[{"files": ("a.en", "a.de"), "weight": 3, "tag": "de"}, second])
    from_flags.write("again.toml")
    assert from_flags == Configuration.read("run.toml") == from_python == Configuration.read("again.toml")
    assert from_flags.with_absolute_paths().corpus[1]["files"] == [str(tmp_path / "tag=b.tsv")]
    assert from_flags.filled({"train": "other.tsv"}) == from_flags


def test_columns_may_be_a_list(tmp_path):
    (tmp_path / "run.toml").write_text('columns = ["en", 3]')
    assert Configuration.read(tmp_path / "run.toml").columns == "en,3"


def test_what_is_given_wins_and_epochs_displace_steps():
    filled = Configuration(epochs=2, dropout=0).filled({"steps": 9, "dropout": 0.3, "seed": 4})
    assert filled == Configuration(epochs=2, dropout=0, seed=4)


def test_choices_for_a_corpus_of_29000_short_pairs():
    short = defaults.for_corpus(Configuration(preset="tiny", epochs=5), 667_000, 100)
    keys = ("vocabulary_size", "batch_tokens", "dropout", "token_dropout")
    assert [short[key] for key in keys] == [8000, 1600, 0.1, 0]
    free = defaults.for_corpus(Configuration(), 667_000, 100)
    assert free["preset"] == "mini"
    odd_heads = Configuration(hidden_dim=30, num_heads=2)
    assert defaults.for_corpus(odd_heads, 667_000, 100)["preset"] == "tiny"
    assert free["epochs"] == 10
    recipe = Configuration.read(ROOT / "recipes/multi30k.toml")
    long = defaults.for_corpus(Configuration(epochs=recipe.epochs), 667_000, 100)
    assert (long["dropout"], long["token_dropout"]) == (recipe.dropout, recipe.token_dropout)


@pytest.mark.parametrize("words", [4, 4000, 10**6, 10**7, 10**9])
def test_the_choices_are_valid_for_any_size(words):
    Configuration(**defaults.for_corpus(Configuration(), words, 80), **defaults.for_length(words, words // 4))


@pytest.mark.parametrize(
    ("name", "steps", "average", "width", "dropout"),
    [("base", 100_000, 5, 512, 0.1), ("big", 300_000, 20, 1024, 0.3)],
)
def test_the_recipes_are_the_papers(name, steps, average, width, dropout):
    options = defaults.with_model_defaults(Configuration.read(ROOT / f"recipes/wmt14-{name}.toml"), None)
    assert (options.vocabulary_size, options.batch_tokens, options.warmup_steps) == (37_000, 25_000, 4000)
    assert (options.steps, options.average_checkpoints) == (steps, average)
    assert (options.hidden_dim, options.dropout, options.label_smoothing) == (width, dropout, 0.1)
    assert (options.optimizer, options.schedule, options.learning_rate) == (
        "adam",
        "inverse_square_root",
        None,
    )
