"""`keras-transformer train`: the public callbacks around `model.fit`, set up from flags and a TOML file."""

import argparse
import contextlib
import itertools
import logging
from collections.abc import Iterable
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.callbacks import Checkpoints, TrainingCurves, Validation
from keras_transformer.commands.corpus_options import corpus_from
from keras_transformer.data.dataset import make_dataset
from keras_transformer.data.holdout import hold_out
from keras_transformer.data.inspection import inspect_corpus
from keras_transformer.data.readers.options import Pair
from keras_transformer.data.tokenizer import Tokenizer
from keras_transformer.errors import InputError
from keras_transformer.storage.locating import load_model
from keras_transformer.storage.training_folder import TrainingFolder, read_record
from keras_transformer.training import assembly, defaults
from keras_transformer.training.configuration import OPTIONS, Configuration
from keras_transformer.training.distribution import explaining_lost_workers, is_chief, make_strategy
from keras_transformer.training.progress import Progress

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    """Train, or resume, and print which model is the best."""
    given = Configuration(**{name: getattr(arguments, name) for name in OPTIONS})
    if arguments.config:
        given = given.filled(Configuration.read(arguments.config).given())
    if not given.output:
        raise InputError("Give the folder of the run with --output.")
    folder = TrainingFolder(given.with_absolute_paths().output or "")
    # Its type is that of the checked and completed options, in which none that is used is None.
    options: Any = assembly.continued(given.with_absolute_paths(), folder).filled(defaults.FIXED)
    if not options.train:
        raise InputError("Give the corpus with --train: one file of pairs, or two aligned files.")

    strategy = make_strategy(given.distribution or "auto")
    corpus = corpus_from(options.train, options)
    valid = list(corpus_from(options.valid, options)) if options.valid else None
    with (
        explaining_lost_workers(strategy),
        folder.locked() if is_chief(strategy) else contextlib.nullcontext(),
    ):
        _train(options, corpus, valid, folder, strategy)
        if is_chief(strategy):
            print(_result(folder))


def _train(
    options: Any,
    corpus: Iterable[Pair],
    valid: list[Pair] | None,
    folder: TrainingFolder,
    strategy: tf.distribute.Strategy,
) -> None:
    start = None
    if folder.checkpoints() or options.init_from:
        start = folder.load("last") if folder.checkpoints() else load_model(options.init_from)
    options = _pick_for_corpus(options, corpus, valid)
    options = assembly.completed(options, start)
    if valid is None:
        corpus, valid = hold_out(corpus, seed=options.seed)
        logger.info(f"Held out {len(valid):,} pairs for validation.")

    if start is None:
        logger.info("Learning the vocabulary.")
    tokenizer = start.tokenizer if start else Tokenizer.train(corpus, options.vocabulary_size)
    cache = folder.path / "tokens" if is_chief(strategy) else None
    batching = options.given("batch_tokens", "max_length", "seed")
    dataset = make_dataset(corpus, tokenizer, **batching, cache=cache)
    steps_per_epoch = dataset.batches.steps_per_epoch(strategy.num_replicas_in_sync)
    steps = options.steps or options.epochs * steps_per_epoch
    options = _pick(options, defaults.for_length(steps, steps_per_epoch))

    with strategy.scope():
        model = assembly.compiled_model(options, tokenizer, start)
    replicas = f" on {count} replicas" if (count := strategy.num_replicas_in_sync) > 1 else ""
    logger.info(
        f"{model.count_params():,} parameters; {steps:,} steps{replicas}, {steps_per_epoch:,} an epoch."
    )
    search = {**(vars(start.options) if start else {}), **options.given("beam_size", "length_penalty")}
    del start  # Its weights are in the model now.

    logs = folder.path / "logs"
    stopping = options.given("monitor", "patience")
    keeping = {"keep": options.keep_checkpoints, "average": options.average_checkpoints}
    callbacks = [
        Progress(steps, steps_per_epoch),
        TrainingCurves(logs, hyperparameters=options.given()),
        Validation(valid, tokenizer, every=options.validate_every, **stopping, log_dir=logs),
        Checkpoints(folder, every=options.checkpoint_every, **keeping, **search),
    ]
    if is_chief(strategy):  # By then a run that may not resume has been refused.
        save_options = keras.callbacks.LambdaCallback(on_train_begin=lambda _: assembly.save(options, folder))
        callbacks.append(save_options)
    # The batches run on from epoch to epoch, so one long Keras epoch serves for any number of steps.
    model.fit(dataset, steps_per_epoch=steps, callbacks=callbacks, verbose=0)


def _pick_for_corpus(options: Any, corpus: Iterable[Pair], valid: list[Pair] | None) -> Configuration:
    report = inspect_corpus(corpus, valid=valid, max_length=options.max_length)
    logger.info(report.short())
    characters = set("".join(itertools.chain.from_iterable(itertools.islice(corpus, 20_000))))
    return _pick(options, defaults.for_corpus(options, report.words, len(characters)))


def _pick(options: Configuration, choices: dict[str, Any]) -> Configuration:
    """Fill in what was left out, and say so."""
    filled = options.filled(choices)
    picked = {name: value for name, value in filled.given().items() if name not in options.given()}
    if picked:
        logger.info(f"Picked {' '.join(f'--{_flag(name)} {value}' for name, value in picked.items())}")
    return filled


def _flag(name: str) -> str:
    return name.replace("_", "-")


def _result(folder: TrainingFolder) -> str:
    best = folder.choose("best")[0]
    record = read_record(best)
    name = (
        f"the average of {len(record.average_of)} checkpoints" if record.average_of else f"step {record.step}"
    )
    if record.rank is None:  # The run was cut short before its first validation.
        return f"The model in {folder.path} is {name}."
    row = record.history[-1]  # A checkpoint's own validation is the last that it knows of.
    scores = f"greedy validation BLEU {row['bleu']:.2f}, chrF {row['chrf']:.2f}, loss {row['loss']:.3f}"
    return f"The best model in {folder.path} is {name}: {scores}"
