"""`train`: the public callbacks around `model.fit`, set up from options."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.convert.importing import open_model, with_task
from keras_transformer.data.corpus import corpus_from
from keras_transformer.data.dataset import make_dataset
from keras_transformer.data.holdout import hold_out
from keras_transformer.data.inspection import describe_unknown_characters, inspect_corpus
from keras_transformer.data.mixture import Mixture
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath
from keras_transformer.formats.reading import Pair
from keras_transformer.layers.base import require_tensorflow_backend
from keras_transformer.machine import Machine, this_machine
from keras_transformer.options.corpora import TaskOptions
from keras_transformer.options.search import BeamOptions
from keras_transformer.options.training import AugmentationOptions, Configuration, StoppingOptions
from keras_transformer.storage.training_folder import TrainingFolder, read_record
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.training import assembly, defaults
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.corpora import Corpora
from keras_transformer.training.distribution import explaining_lost_workers, is_chief, make_strategy
from keras_transformer.training.monitoring import AttentionImages, Progress, TrainingCurves
from keras_transformer.training.older_reading import OlderReading
from keras_transformer.training.validation import Validation
from keras_transformer.translator import Translator

logger = logging.getLogger(__name__)


def train(
    train: Any = None, output: StrPath | None = None, *, config: StrPath | None = None, **options: Any
) -> Translator:
    """Train a model, or resume its run, as `keras-transformer train` does. Returns the run's best model.

    It reports its progress to the logger `keras_transformer`, at the level INFO.

    Args:
        train: the corpus: one file of pairs, or a list of two aligned files.
        output: the run's folder. The same call resumes in it.
        config: a TOML file of options, which the keywords override.
        **options: the command's flags, with underscores: `valid`, `epochs`, `preset` and the rest.
            A mixture is `corpus=[{"files": ..., "weight": ...}, ...]`, in place of `train`.

    Example:
        ```python
        translator = train(["train.en", "train.de"], "runs/en-de", epochs=5)
        translator.translate(["A dog runs."])
        ```
    """
    folder, _ = run_training(Configuration(train=train, output=output, **options), config)
    return Translator.load(folder)


def run_training(given: Configuration, config: StrPath | None) -> tuple[Path, str | None]:
    """Returns the run's folder and, on the chief worker, a sentence that names its best model."""
    require_tensorflow_backend()
    if config:
        given = given.filled(Configuration.read(config).given())
    if not given.output:
        raise InputError("Give the folder of the run with --output.")
    given = given.with_absolute_paths()
    folder = TrainingFolder(given.output)
    # A run that failed in its first step has nothing to lose. A full command replaces it.
    starts_anew = bool(given.train or given.corpus) and not folder.has_trained()
    options = assembly.with_defaults(given if starts_anew else assembly.continued(given, folder))
    if not (options.train or options.corpus):
        raise InputError(
            "Give the corpus with --train: one file of pairs, or two aligned files. For a mixture, give "
            "--corpus once for each."
        )

    strategy = make_strategy(given.distribution or "auto")
    older = None if starts_anew else OlderReading.find(folder, options)
    corpora = Corpora(options, functools.partial(older.corpus, folder=folder) if older else corpus_from)
    with (
        explaining_lost_workers(strategy),
        defaults.explaining_exhaustion(),
        folder.locked() if is_chief(strategy) else contextlib.nullcontext(),
    ):
        if starts_anew and is_chief(strategy):
            folder.remove_untrained()
        _train(options, corpora, folder, strategy, older)
        return folder.path, _result(folder) if is_chief(strategy) else None


def _train(
    options: Configuration,
    corpora: Corpora,
    folder: TrainingFolder,
    strategy: tf.distribute.Strategy,
    older: OlderReading | None,
) -> None:
    start = None
    if is_resumed := bool(folder.checkpoints()):
        start = folder.load("last")
    elif options.init_from:
        start = with_task(open_model(options.init_from), options.select(TaskOptions))
        start.only_model("Fine-tuning")
    cache = folder.path / "tokens" if is_chief(strategy) else None
    corpus, valid = corpora.for_training(cache), corpora.valid
    machine = this_machine()
    if machine.gpus:  # The run may use fewer than there are here, or those of other workers too.
        machine = machine._replace(gpus=strategy.num_replicas_in_sync)
    options = _pick_for_corpus(
        options, corpus, valid, start.model.options.recipe if start else None, is_resumed, machine
    )
    options = assembly.completed(options, start)
    if not valid:
        corpus, held_out = hold_out(corpus, seed=options.seed)
        valid = {"": held_out}
        logger.info(f"Held out {len(held_out):,} pairs for validation.")

    tokenizer = start.tokenizer if start else _new_tokenizer(options, corpus)
    is_foreign = not is_resumed and (options.init_from or options.sentencepiece_model)
    if is_foreign and (unknown := describe_unknown_characters(corpus, tokenizer)):
        logger.warning(unknown)
    dataset = make_dataset(
        older.tokens if older else corpus,
        tokenizer,
        batch_tokens=options.batch_tokens,
        max_length=options.max_length,
        seed=options.seed,
        cache=cache,
        row_widths=options.row_widths or 1,
        **options.given(AugmentationOptions),
    )
    steps_per_epoch = dataset.batches.steps_per_epoch(strategy.num_replicas_in_sync)
    steps = options.steps or options.epochs * steps_per_epoch
    options = _pick(options, defaults.for_length(steps, steps_per_epoch))

    with strategy.scope():
        model = assembly.new_model(options, tokenizer, start)
        parts = defaults.accumulation_steps(
            model, dataset.batches.layout, machine, options.accumulation_steps
        )
        options = _pick(options, {"accumulation_steps": parts})
        assembly.compile_model(model, options)
    replicas = f" on {count} replicas" if (count := strategy.num_replicas_in_sync) > 1 else ""
    logger.info(
        f"{model.count_params():,} parameters; {steps:,} steps{replicas}, {steps_per_epoch:,} an epoch."
    )
    # A shortlist was learnt for the old weights, and would lack the new corpus's words.
    search = (start.options.values(shortlist=None) if start else {}) | options.given(BeamOptions)
    del start  # Its weights are in the model now.

    logs = folder.path / "logs"
    stopping = options.given(StoppingOptions)
    keeping = {"keep": options.keep_checkpoints, "average": options.average_checkpoints}
    validation = (older.validation if older else Validation)(
        valid,
        tokenizer,
        every=options.validate_every,
        **stopping,
        log_dir=logs,
        at_start=bool(options.init_from),
    )
    if older:
        older.note_changes(corpus, tokenizer)
    callbacks = [
        Progress(steps, steps_per_epoch),
        TrainingCurves(logs, hyperparameters=options.given()),
        validation,
        Checkpoints(folder, every=options.checkpoint_every, **keeping, **search),
    ]
    if options.attention_images:
        sources = [source for pairs in zip(*valid.values(), strict=False) for source, _ in pairs]
        images = AttentionImages(
            tokenizer, sources[: options.attention_images], logs, every=options.validate_every
        )
        callbacks.append(images)
    if is_chief(strategy):  # The options are saved only once `Checkpoints` has agreed to resume with them.
        save_options = keras.callbacks.LambdaCallback(on_train_begin=lambda _: assembly.save(options, folder))
        callbacks.append(save_options)
    # The batches run on from epoch to epoch, so one long Keras epoch serves for any number of steps.
    model.fit(dataset, steps_per_epoch=steps, callbacks=callbacks, verbose=0)


def _new_tokenizer(options: Configuration, corpus: Iterable[Pair]) -> Tokenizer:
    if options.sentencepiece_model:
        tags = corpus.tags if isinstance(corpus, Mixture) else ()
        return Tokenizer.from_sentencepiece(options.sentencepiece_model, tags=tags).with_prefix(
            options.prefix
        )
    logger.info("Learning the vocabulary.")
    return Tokenizer.train(corpus, options.vocabulary_size).with_prefix(options.prefix)


def _pick_for_corpus(
    options: Configuration,
    corpus: Iterable[Pair],
    valid: dict[str, list[Pair]],
    recipe: str | None,
    is_resumed: bool,
    machine: Machine,
) -> Configuration:
    valid_pairs = list(itertools.chain(*valid.values()))
    report = inspect_corpus(corpus, valid=valid_pairs or None, max_length=options.max_length)
    logger.info(report.short())
    parts = [part.pairs for part in corpus.parts] if isinstance(corpus, Mixture) else [corpus]
    characters = {
        each for pairs in parts for pair in itertools.islice(pairs, 20_000) for each in "".join(pair)
    }
    choices = defaults.for_corpus(options, report.words, len(characters), recipe, machine)
    if options.sentencepiece_model:
        choices.pop("vocabulary_size", None)
    if not is_resumed:  # A run that began without these goes on without them.
        choices |= defaults.for_new_run(report.words)
    return _pick(options, choices)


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
    if record.step == 0:
        name = "the one that the run started from, since training did not improve it"
    return f"The best model in {folder.path} is {name}: {scores}"
