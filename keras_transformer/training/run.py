"""`train`: the public callbacks around `model.fit`, set up from options."""

import contextlib
import fnmatch
import itertools
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

import keras
import tensorflow as tf

from keras_transformer.convert.importing import open_model
from keras_transformer.convert.tasks import for_fine_tuning, require_target_language
from keras_transformer.data.dataset import make_dataset
from keras_transformer.data.holdout import hold_out
from keras_transformer.data.inspection import describe_unknown_characters, inspect_corpus
from keras_transformer.data.mixture import Mixture
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath
from keras_transformer.formats.reading import Pair
from keras_transformer.layers.base import require_tensorflow_backend
from keras_transformer.losses import SmoothedCrossEntropy
from keras_transformer.machine import Machine, this_machine
from keras_transformer.model import Transformer
from keras_transformer.model.copies import Description, assign_weights
from keras_transformer.optimizers import Recipe
from keras_transformer.options.corpora import TaskOptions
from keras_transformer.options.keywords import CorpusPaths, TrainKeywords
from keras_transformer.options.model import PRESETS, ModelOptions
from keras_transformer.options.training import AugmentationOptions, Configuration, StoppingOptions
from keras_transformer.storage.model_folder import Stored
from keras_transformer.storage.training_folder import TrainingFolder, read_record
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.training import characters, defaults
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.corpora import Corpora, open_corpora
from keras_transformer.training.distribution import explaining_lost_workers, is_chief, make_strategy
from keras_transformer.training.monitoring import (
    AttentionImages,
    EmbeddingProjector,
    Profiler,
    Progress,
    TrainingCurves,
)
from keras_transformer.training.resuming import save_options, with_saved_options
from keras_transformer.training.validation import Validation
from keras_transformer.translator import Translator

logger = logging.getLogger(__name__)


def train(
    train: CorpusPaths | None = None,
    output: StrPath | None = None,
    *,
    config: StrPath | None = None,
    **options: Unpack[TrainKeywords],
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
    require_tensorflow_backend("`train`")
    if config:
        given = given.filled(Configuration.read(config).given())
    if not given.output:
        raise InputError("Give the folder of the run with --output.")
    given = given.with_absolute_paths()
    folder = TrainingFolder(given.output)
    # A run that failed in its first step has nothing to lose, so a command that names a corpus replaces it.
    starts_anew = bool(given.train or given.corpus) and not folder.has_trained()
    options = defaults.with_fixed_defaults(given if starts_anew else with_saved_options(given, folder))
    if not (options.train or options.corpus):
        raise InputError(
            "Give the corpus with --train: one file of pairs, or two aligned files. For a mixture, give "
            "--corpus once for each."
        )

    strategy = make_strategy(given.distribution or "auto")
    corpora = Corpora(options) if starts_anew else open_corpora(options, folder)
    with (
        explaining_lost_workers(strategy),
        defaults.explaining_exhaustion(),
        folder.locked() if is_chief(strategy) else contextlib.nullcontext(),
    ):
        if starts_anew and is_chief(strategy):
            folder.remove_untrained()
        _fit(options, corpora, folder, strategy)
        return folder.path, _describe_best(folder) if is_chief(strategy) else None


def _fit(
    options: Configuration, corpora: Corpora, folder: TrainingFolder, strategy: tf.distribute.Strategy
) -> None:
    """The run itself. Each stage picks the options that it has learnt enough to choose."""
    is_resumed, replicas = bool(folder.checkpoints()), strategy.num_replicas_in_sync
    start = folder.load("last") if is_resumed else _model_to_fine_tune(options)
    machine = _machine_for(replicas)
    cache = folder.path / "tokens" if is_chief(strategy) else None

    # The pairs.
    corpus, valid = corpora.for_training(cache), corpora.valid
    valid_pairs = list(itertools.chain(*valid.values()))
    report = inspect_corpus(corpus, valid=valid_pairs or None, max_length=options.max_length)
    logger.info(report.short())
    options = defaults.with_task(options, corpus, corpora.names_languages, start)
    if start and not is_resumed:
        asked, translates = options.select(TaskOptions), options.task == "translation"
        start = start._replace(tokenizer=for_fine_tuning(start.tokenizer, asked, needs_pair=translates))
    recipe = start.model.options.recipe if start else None
    choices = defaults.for_corpus(options, report.words, _count_characters(corpus), recipe, machine)
    options = defaults.pick(options, choices | defaults.for_row_widths(report.words))
    options = options.filled({"row_widths": 1})  # The plain choice is saved too, but not announced.
    options = defaults.with_model_defaults(options, start)
    if not valid:
        corpus, held_out = hold_out(corpus, seed=options.seed)
        valid = {"": held_out}
        logger.info(f"Held out {len(held_out):,} pairs for validation.")

    # The vocabulary. One that was not learnt from this corpus may lack some of its characters.
    tokenizer = start.tokenizer if start else _new_tokenizer(options, corpus)
    if options.init_from and not is_resumed:
        require_target_language(tokenizer, (source for source, _ in corpus))
        tokenizer = characters.with_needed_characters(tokenizer, corpus)
    is_foreign = not is_resumed and (options.init_from or options.sentencepiece_model)
    if is_foreign and (unknown := describe_unknown_characters(corpus, tokenizer)):
        logger.warning(unknown)

    # The batches.
    dataset = make_dataset(
        corpora.for_batches(corpus, tokenizer),
        tokenizer,
        batch_tokens=options.batch_tokens,
        max_length=options.max_length,
        seed=options.seed,
        cache=cache,
        row_widths=options.row_widths,
        **options.given(AugmentationOptions),
    )
    steps_per_epoch = dataset.batches.steps_per_epoch(replicas)
    steps = options.steps or options.epochs * steps_per_epoch
    options = defaults.pick(options, defaults.for_length(steps, steps_per_epoch))
    first, last = map(int, (options.profile_steps or "0,0").split(","))
    if first > steps:
        raise InputError(f"`profile_steps` begins at step {first:,}, but the run has only {steps:,}.")

    # The model.
    with strategy.scope():
        model = _new_model(options, tokenizer, start)
        parts = defaults.accumulation_steps(
            model, dataset.batches.layout, machine, options.accumulation_steps
        )
        options = defaults.pick(options, {"accumulation_steps": parts})
        model.compile(
            options.select(Recipe).make_optimizer(model.hidden_dim),
            SmoothedCrossEntropy(options.label_smoothing, model.padding_id),
            jit_compile=options.xla,
            accumulation_steps=options.accumulation_steps,
        )
    where = f" on {replicas} replicas" if replicas > 1 else ""
    logger.info(f"{model.count_params():,} parameters; {steps:,} steps{where}, {steps_per_epoch:,} an epoch.")
    search = defaults.search_options(options, start, dataset.batches.layout)
    del start  # Its weights are in the model now, so this frees a copy of them.

    # The callbacks.
    logs, every = folder.path / "logs", options.validate_every
    stopping = options.given(StoppingOptions)
    validation = Validation(
        valid,
        tokenizer,
        every=every,
        log_dir=logs,
        at_start=bool(options.init_from),
        task=options.task,
        **stopping,
    )
    corpora.continue_validation(validation)
    keep, average = options.keep_checkpoints, options.average_checkpoints
    profiler = Profiler(logs, first, last)
    callbacks = [
        *[profiler] * is_chief(strategy),  # It comes first, so that it stops before a validation.
        Progress(steps, steps_per_epoch),
        TrainingCurves(logs, hyperparameters=options.given()),
        EmbeddingProjector(tokenizer, logs, every=every),
        validation,
        Checkpoints(folder, every=options.checkpoint_every, keep=keep, average=average, **search),
    ]
    if options.attention_images:
        sources = [source for pairs in zip(*valid.values(), strict=False) for source, _ in pairs]
        callbacks.append(AttentionImages(tokenizer, sources[: options.attention_images], logs, every=every))
    if is_chief(strategy):  # The options are saved only once `Checkpoints` has agreed to resume with them.
        saving = keras.callbacks.LambdaCallback(on_train_begin=lambda _: save_options(options, folder))
        callbacks.append(saving)

    # The batches run on from epoch to epoch, so one long Keras epoch serves for any number of steps.
    with profiler.recording:
        model.fit(dataset, steps_per_epoch=steps, callbacks=callbacks, verbose=0)


def _model_to_fine_tune(options: Configuration) -> Stored | None:
    if not options.init_from:
        return None
    start = open_model(options.init_from)
    start.only_model("Fine-tuning")
    return start


def _machine_for(replicas: int) -> Machine:
    """This machine with the run's number of GPUs. A run may leave some unused, or have other workers'."""
    machine = this_machine()
    return machine._replace(gpus=replicas) if machine.gpus else machine


def _count_characters(corpus: Iterable[Pair]) -> int:
    """The number of different characters in the first 20,000 pairs of the corpus, or of each in a mixture."""
    parts = [part.pairs for part in corpus.parts] if isinstance(corpus, Mixture) else [corpus]
    sample = (pair for pairs in parts for pair in itertools.islice(pairs, 20_000))
    return len({character for pair in sample for character in "".join(pair)})


def _new_tokenizer(options: Configuration, corpus: Iterable[Pair]) -> Tokenizer:
    if options.sentencepiece_model:
        tags = corpus.tags if isinstance(corpus, Mixture) else ()
        tokenizer = Tokenizer.from_sentencepiece(options.sentencepiece_model, tags=tags)
    else:
        logger.info("Learning the vocabulary.")
        tokenizer = Tokenizer.train(corpus, options.vocabulary_size)
    return tokenizer.with_prefix(options.prefix)


def _new_model(options: Configuration, tokenizer: Tokenizer, start: Stored | None) -> Transformer:
    """A model with new weights, or with those to fine-tune. A resumed run's come from `Checkpoints`."""
    keras.utils.set_random_seed(options.seed)
    description = Description.of(start.model) if start else Description(PRESETS[options.preset])
    architecture = {
        **description.architecture,
        **options.given(ModelOptions),
        "vocabulary_size": tokenizer.vocabulary_size,
        "padding_id": tokenizer.padding_id,
        "lora_rank": options.lora_rank,
    }
    model = description._replace(architecture=architecture).build(dtype=options.precision)
    if start and options.init_from:
        assign_weights(model, characters.weights_for(tokenizer, start))
    freeze(model, options.freeze or ())
    characters.train_added_characters(model, tokenizer)
    return model


def freeze(model: Transformer, patterns: Iterable[str]) -> None:
    """Stop training the weights whose paths begin with a pattern, such as "encoder" or "*/feed_forward".

    A pattern matches whole names, so "decoder/block" does not match "decoder/block_0".
    """
    weights = model.named_weights()
    for pattern in patterns:
        paths = fnmatch.filter((f"{path}/" for path in weights), f"{pattern.rstrip('/')}/*")
        if not paths:
            tops = ", ".join(dict.fromkeys(path.split("/")[0] for path in weights))
            raise InputError(
                f"`freeze` names {pattern!r}, but the model has no such layer. Its paths begin with one of "
                f"{tops}, and go on as in {max(weights, key=len)}."
            )
        for path in paths:
            weights[path.removesuffix("/")].trainable = False
    if not model.trainable_weights:
        raise InputError("`freeze` leaves no weight to train. Name fewer layers.")


def _describe_best(folder: TrainingFolder) -> str:
    record = read_record(folder.choose("best")[0])
    name = (
        f"the average of {len(record.average_of)} checkpoints" if record.average_of else f"step {record.step}"
    )
    if record.rank is None:  # The run was cut short before its first validation.
        return f"The model in {folder.path} is {name}."
    row = record.history[-1]  # A checkpoint's history ends with its own validation.
    scores = f"greedy validation BLEU {row['bleu']:.2f}, chrF {row['chrf']:.2f}, loss {row['loss']:.3f}"
    if record.step == 0:
        name = "the one that the run started from, since training did not improve it"
    return f"The best model in {folder.path} is {name}: {scores}"
