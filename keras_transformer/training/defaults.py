"""What `train` picks for the options that were left out: from the model, the corpus and the memory."""

import contextlib
import logging
import math
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from keras_transformer.data.layout import Layout
from keras_transformer.data.task import choose_task
from keras_transformer.errors import InputError
from keras_transformer.formats.reading import Pair
from keras_transformer.layers.base import stored_values
from keras_transformer.machine import GIB, SMALL_MACHINE, Machine
from keras_transformer.model import Transformer
from keras_transformer.optimizers import recipe_for
from keras_transformer.options.corpora import task_of_prefix
from keras_transformer.options.model import ModelOptions, preset_options
from keras_transformer.options.search import BeamOptions, SearchOptions
from keras_transformer.options.training import (
    OPTIONS,
    CheckpointOptions,
    Configuration,
    HardwareOptions,
    RunOptions,
)
from keras_transformer.storage.model_folder import Stored

logger = logging.getLogger(__name__)


def pick(options: Configuration, choices: dict[str, Any]) -> Configuration:
    """Fill in what was left out from `choices`, and tell the user what was picked."""
    filled = options.filled(choices)
    picked = {name: value for name, value in filled.given().items() if name not in options.given()}
    if picked:
        flags = (f"--{name.replace('_', '-')} {value}" for name, value in picked.items())
        logger.info(f"Picked {' '.join(flags)}")
    return filled


def with_fixed_defaults(options: Configuration) -> Configuration:
    """Fill in the defaults that depend on neither the corpus nor the model."""
    return options.filled(RunOptions.defaults() | HardwareOptions.defaults() | CheckpointOptions.defaults())


def with_model_defaults(options: Configuration, start: Stored | None) -> Configuration:
    """Spell out the architecture, the recipe and the search, from the model to start from or the preset."""
    given = options.given(ModelOptions)
    if options.lora_rank and not options.init_from:
        raise InputError("`lora_rank` freezes the weights, so it needs a trained model from `init_from`.")
    if options.sentencepiece_model and (options.init_from or options.vocabulary_size):
        other = "init_from" if options.init_from else "vocabulary_size"
        raise InputError(f"`sentencepiece_model` and `{other}` both decide the vocabulary. Leave one out.")
    if start is None:
        if options.freeze:  # A frozen sublayer that started at zero would never do anything.
            given = {"zero_init_output": False, **given}
        model = ModelOptions(**{"vocabulary_size": 1, **preset_options(options.preset, given)})
    else:
        if options.init_from:
            _require_same_architecture(options, start.model)
        # A new run that starts from a LoRA model merges its update, and has LoRA only if it asks for it.
        model = start.model.options.replace(**{"lora_rank": None, **given})
    recipe = recipe_for(model, is_fine_tuning=bool(options.init_from))
    search = start.options if start else SearchOptions()
    # The vocabulary's size is left out, because a small corpus gives fewer tokens than were asked for.
    architecture = stored_values(model.spelled_out()) | {"vocabulary_size": None}
    return options.filled(architecture | recipe.values() | search.values(BeamOptions))


def _require_same_architecture(options: Configuration, model: Transformer) -> None:
    architecture = model.architecture()
    for name, value in {"preset": options.preset, **options.given(ModelOptions)}.items():
        if not OPTIONS[name].may_change and name != "lora_rank" and value != architecture.get(name):
            raise InputError(
                f"`init_from` keeps its model's vocabulary and architecture, so leave `{name}` out."
            )


# What suits the corpus.

_REFERENCE_WORDS, _REFERENCE_EPOCHS = 670_000, 10  # Multi30k's 29,000 pairs.
_TARGET_TOKENS_PER_WORD = 0.68
_WORDS_FOR_ROW_WIDTHS = 300_000
_T5_WORDS = 50_000  # At its high learning rate, T5 adapts within about this many words.


def with_task(
    options: Configuration, corpus: Iterable[Pair], names_languages: bool = False, start: Stored | None = None
) -> Configuration:
    """Fill in whether the model will translate. Where the corpus cannot tell, it does what `start` did."""
    if options.task:
        return options
    prefix = (options.prefix or "").strip()
    asked = task_of_prefix(prefix, ()) if prefix else None
    if options.target_language or asked == "translation":
        return pick(options, {"task": "translation"})
    expected = asked or (start and start.options.task) or "translation"
    return pick(options, {"task": choose_task(corpus, names_languages, expected, "--task {}")})


def search_options(options: Configuration, start: Stored | None, layout: Layout) -> dict[str, Any]:
    """The search options that the run's models are validated and stored with."""
    # A shortlist was learnt for the old weights, and would lack the new corpus's words.
    search = (start.options if start else SearchOptions()).replace(shortlist=None, task=options.task)
    if options.task == "text":  # An answer may be far longer than its question.
        longest = max(search.max_extra_tokens, *(int(target) for _, target in layout.widths))
        search = search.replace(
            max_extra_tokens=longest, glossary=None, protected_patterns=(), join_lines=False
        )
    return search.values(**options.given(BeamOptions))


def for_corpus(
    given: Configuration,
    words: int,
    characters: int,
    recipe: str | None = None,
    machine: Machine = SMALL_MACHINE,
) -> dict[str, Any]:
    """The choices that depend on the corpus.

    Args:
        characters: the number of different characters, each of which needs a place in the vocabulary.
        recipe: the recipe of the model to start from, if there is one.
        machine: the hardware, with the number of GPUs that the run uses.
    """
    preset = given.preset or _preset(given, words)
    usual_batch = {"mini": 1600, "tiny": 1600, "small": 4000, "base": 8000, "big": 8000}[preset]
    on_cpu = min(usual_batch, max(400, int(round(words / 100, -2))))
    batch_tokens = given.batch_tokens or machine.training_batch_tokens(on_cpu, words)
    epochs = given.epochs or _clamped(5, _REFERENCE_EPOCHS * (_REFERENCE_WORDS / words) ** 0.3, 100)
    if given.init_from:  # The model brings its own size, vocabulary and dropout.
        epochs = _clamped(1, _T5_WORDS / words, 3) if recipe == "t5_fine_tuning" else 3
        return {"epochs": epochs, "batch_tokens": batch_tokens}

    passes = given.steps * batch_tokens / (words * _TARGET_TOKENS_PER_WORD) if given.steps else epochs
    usual_vocabulary = 8000 if words < 5_000_000 else 16_000 if words < 50_000_000 else 32_000
    if preset == "mini" and words < 1_000_000:  # The output layer is half of this preset's work.
        usual_vocabulary = 6000
    choices = {
        "preset": preset,
        "epochs": epochs,
        "vocabulary_size": min(usual_vocabulary, int(round(400 + 2 * characters + words / 20, -2))),
        "batch_tokens": batch_tokens,
        "token_dropout": 0.0,
    }
    if preset in ("mini", "tiny", "small"):  # The more often a pair is seen, the more there is to overfit.
        choices["dropout"] = 0.1 if passes <= 8 else 0.2 if passes <= 60 else 0.3
        choices["token_dropout"] = 0.0 if passes <= 20 else 0.1
    if preset == "mini" and passes <= 4:
        choices["dropout"] = 0.0
    if given.sentencepiece_model:
        del choices["vocabulary_size"]
    return choices


def _preset(given: Configuration, words: int) -> str:
    if words >= 5_000_000:
        return "small" if words < 50_000_000 else "base"
    try:
        ModelOptions(**{"vocabulary_size": 1, **preset_options("mini", given.given(ModelOptions))})
    except InputError:  # Rotary positions rule out heads of an odd width.
        return "tiny"
    return "mini"


def for_row_widths(words: int) -> dict[str, Any]:
    """Each further row width takes time to compile, which a short run would not win back."""
    return {"row_widths": 3} if words >= _WORDS_FOR_ROW_WIDTHS else {}


def for_length(total_steps: int, steps_per_epoch: int) -> dict[str, Any]:
    """Intervals in steps. Validation comes after whole epochs, unless an epoch is very long."""
    epochs_between = -(-max(100, total_steps // 20) // steps_per_epoch)
    return {
        "checkpoint_every": _clamped(20, total_steps / 20, 1000),
        "validate_every": min(epochs_between * steps_per_epoch, 5000),
    }


def _clamped(lowest: int, value: float, highest: int) -> int:
    return min(max(lowest, round(value)), highest)


# What fits the memory. The factors were fitted to the peaks of runs on a CPU, which the manual lists.

_RUNTIME_BYTES = 3 * GIB // 2  # TensorFlow, the compiler and the corpus.
_COPIES_OF_TRAINED = 8  # Gradients, the optimizer's moments, and their copies while a checkpoint is written.
_COPIES_OF_WEIGHTS = 2
_USABLE_SHARE = 0.8  # The rest is for other programs, and for the estimate's error.


def needed_bytes(model: Transformer, layout: Layout, parts: int) -> int:
    """The peak of one replica that works through each batch in `parts`. 16-bit types count as float32."""
    trained = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    weights = _COPIES_OF_WEIGHTS * model.count_params() + _COPIES_OF_TRAINED * trained
    shapes = zip(layout.rows_per_batch, layout.widths, strict=True)
    activations = max(math.ceil(rows / parts) * _numbers_in_a_row(model, *widths) for rows, widths in shapes)
    return _RUNTIME_BYTES + 4 * (weights + activations)


def accumulation_steps(model: Transformer, layout: Layout, machine: Machine, given: int | None) -> int:
    """The fewest parts in which a batch fits. A `given` number stays, with a warning if it is too low."""
    most = max(layout.rows_per_batch)
    usable = _USABLE_SHARE * machine.device_memory
    parts = next((parts for parts in range(1, most) if needed_bytes(model, layout, parts) <= usable), most)
    need = needed_bytes(model, layout, given or parts)
    if need <= machine.device_memory:
        return given or parts

    device = "GPU" if machine.gpus else "machine"
    problem = (
        f"This run needs about {need / GIB:.1f} GiB of memory, "
        f"but the {device} has {machine.device_memory / GIB:.1f} GiB."
    )
    if needed_bytes(model, layout, parts) <= machine.device_memory:
        remedy = f"Give --accumulation-steps {parts}."
    else:
        remedy = (
            "Working through one row at a time is not enough. Lower --max-length, --vocabulary-size or "
            "the model's size (--preset), or fine-tune with --lora-rank."
        )
    if not given:
        raise InputError(f"{problem} {remedy} To try all the same, give --accumulation-steps {most}.")
    logger.warning(f"WARNING: {problem} {remedy}")
    return given


@contextlib.contextmanager
def explaining_exhaustion() -> Iterator[None]:
    """A GPU reports that it is full. On a CPU, the system usually kills the process instead."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise InputError(
            "The device ran out of memory. Run the same command with more --accumulation-steps, which "
            "does not change the size of an update."
        ) from error


def _numbers_in_a_row(model: Transformer, source: int, target: int) -> int:
    """What the forward pass keeps for the backward pass, in a row of these widths."""
    options = model.options

    def attention(queries: int, keys: int) -> int:
        heads = options.num_heads * (options.key_dim or options.hidden_dim // options.num_heads)
        return (
            queries * (3 * options.hidden_dim + 2 * heads + 2 * options.num_heads * keys) + keys * 2 * heads
        )

    feed_forward = 3 * options.hidden_dim + (4 if options.gated else 2) * options.intermediate_dim
    encoder_block = attention(source, source) + source * feed_forward
    decoder_block = attention(target, target) + attention(target, source) + target * feed_forward
    decoder_layers = options.num_decoder_layers or options.num_layers
    logits = 3 * target * model.vocabulary_size
    return options.num_layers * encoder_block + decoder_layers * decoder_block + logits
