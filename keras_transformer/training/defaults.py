"""What `train` picks for the options that were left out. Sizes are words of both sides together."""

from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.machine import SMALL_MACHINE, Machine
from keras_transformer.options.configuration import Configuration
from keras_transformer.options.model import ModelOptions, preset_options

_REFERENCE_WORDS, _REFERENCE_EPOCHS = 670_000, 10  # Multi30k's 29,000 pairs.
_TARGET_TOKENS_PER_WORD = 0.68
_WORDS_FOR_ROW_WIDTHS = 300_000
_T5_WORDS = 50_000  # At its high learning rate, T5 adapts within about this many words.


def for_corpus(
    given: Configuration,
    words: int,
    characters: int,
    recipe: str | None = None,
    machine: Machine = SMALL_MACHINE,
) -> dict[str, Any]:
    """The choices that depend on the corpus.

    Args:
        characters: the number of different ones, each of which needs a place in the vocabulary.
        recipe: that of the model to start from, if there is one.
        machine: with as many GPUs as the run has replicas on GPUs.
    """
    preset = given.preset or _preset(given, words)
    usual_batch = {"mini": 1600, "tiny": 1600, "small": 4000, "base": 8000, "big": 8000}[preset]
    on_cpu = min(usual_batch, max(400, int(round(words / 100, -2))))
    batch_tokens = given.batch_tokens or machine.training_batch_tokens(on_cpu, words)
    epochs = given.epochs or _within(5, _REFERENCE_EPOCHS * (_REFERENCE_WORDS / words) ** 0.3, 100)
    if given.init_from:  # The model brings its own size, vocabulary and dropout.
        epochs = _within(1, _T5_WORDS / words, 3) if recipe == "t5_fine_tuning" else 3
        return {"epochs": epochs, "batch_tokens": batch_tokens}

    passes = given.steps * batch_tokens / (words * _TARGET_TOKENS_PER_WORD) if given.steps else epochs
    usual_vocabulary = 8000 if words < 5_000_000 else 16_000 if words < 50_000_000 else 32_000
    if preset == "mini" and words < 1_000_000:  # Its output layer is half of its work.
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
    return choices


def _preset(given: Configuration, words: int) -> str:
    if words >= 5_000_000:
        return "small" if words < 50_000_000 else "base"
    try:
        ModelOptions(**{"vocabulary_size": 1, **preset_options("mini", given.given(ModelOptions))})
    except InputError:  # Rotary positions rule out heads of an odd width.
        return "tiny"
    return "mini"


def for_new_run(words: int) -> dict[str, Any]:
    """Each further row width takes time to compile, which a short run would not win back."""
    return {"row_widths": 3} if words >= _WORDS_FOR_ROW_WIDTHS else {}


def for_length(total_steps: int, steps_per_epoch: int) -> dict[str, Any]:
    """Intervals in steps. Validation comes after whole epochs, unless an epoch is very long."""
    epochs_between = -(-max(100, total_steps // 20) // steps_per_epoch)
    return {
        "checkpoint_every": _within(20, total_steps / 20, 1000),
        "validate_every": min(epochs_between * steps_per_epoch, 5000),
    }


def _within(lowest: int, value: float, highest: int) -> int:
    return min(max(lowest, round(value)), highest)
