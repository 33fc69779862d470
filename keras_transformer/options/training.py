"""The options of a training run, as keywords, as flags or in a TOML file."""

import json
import operator
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, atomic_file, is_hub_name
from keras_transformer.options.base import NOT_NEGATIVE, RATE, SEED, Constraint, Group, Options, option
from keras_transformer.options.corpora import (
    CORPUS_PATHS,
    TABLES,
    TABLES_METAVAR,
    CorpusOptions,
    PrefixOptions,
    PurposeOptions,
    RunCleaningOptions,
    plain_value,
    require_known_key,
)
from keras_transformer.options.model import PRESETS, ModelOptions
from keras_transformer.options.search import BeamOptions


class RunOptions(PurposeOptions, PrefixOptions):
    train: list[str] | None = option(
        None, "The corpus: one file of pairs, or two aligned files.", allowed=CORPUS_PATHS, may_change=True
    )
    valid: list[str] | None = option(
        None,
        "The validation corpus. By default it is held out of train.",
        allowed=CORPUS_PATHS,
        may_change=True,
    )
    corpus: list[dict] | None = option(
        None,
        "One corpus of a mixture, in place of train: its files, and its own weight, tag, and options of "
        "reading and cleaning, as in news.en news.de weight=3 tag=de. Give it once for each corpus.",
        metavar=TABLES_METAVAR,
        may_change=True,
    )
    valid_set: list[dict] | None = option(
        None,
        "One of several validation sets, in place of valid: its files, and its own name, tag and options "
        "of reading. The mean of the sets' scores decides which model is the best.",
        metavar=TABLES_METAVAR,
        may_change=True,
    )
    output: str | None = option(
        None, "The run's folder. The same command resumes in it.", metavar="FOLDER", may_change=True
    )
    init_from: str | None = option(None, "A model to fine-tune: a folder, or a Hub name.", metavar="MODEL")
    sentencepiece_model: str | None = option(
        None, "A SentencePiece model of your own, in place of a vocabulary that is learnt.", metavar="FILE"
    )
    freeze: list[str] | None = option(
        None,
        "Layers that do not train, such as embedding, encoder, decoder/block_0 or */feed_forward.",
        allowed=Constraint("a list of layers' paths", lambda paths: all(type(path) is str for path in paths)),
        metavar="LAYER",
    )
    preset: str | None = option(
        None, "The size of a new model. It is picked to suit the corpus.", choices=tuple(PRESETS)
    )
    epochs: int | None = option(
        None, "The length of the run. It is picked to suit the corpus.", may_change=True
    )
    steps: int | None = option(None, "The length of the run, instead of epochs.", may_change=True)
    seed: int = option(
        0, "Seeds the weights, dropout, the held-out pairs and the data's order.", allowed=SEED
    )
    batch_tokens: int | None = option(
        None, "The tokens in one update, on each replica. It is picked to suit the corpus."
    )
    max_length: int = option(256, "A pair with more tokens on a side is skipped.")
    row_widths: int | None = option(
        None,
        "The most shapes of batch, each of which is compiled separately. It is picked to suit the corpus.",
    )
    label_smoothing: float = option(
        0.1, "The probability that is spread over the vocabulary, ε_ls.", allowed=RATE, may_change=True
    )


class AugmentationOptions(Options):
    """Changes to the training pairs, which are drawn anew in each epoch."""

    subword_dropout: float = option(
        0.0, "The chance that a token is split into two that spell it, and likewise each half.", allowed=RATE
    )
    upper_case: float = option(0.0, "The share of pairs that are put in capitals.", allowed=RATE)
    title_case: float = option(0.0, "The share of pairs that are put in Title Case.", allowed=RATE)
    copy_strings: float = option(
        0.0,
        "The share of pairs that get a number, a placeholder or a rare string on both sides, so that the "
        "model learns to copy.",
        allowed=RATE,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.upper_case + self.title_case > 1:
            raise InputError(
                "`upper_case` and `title_case` are shares of the pairs, so their sum is at most 1."
            )


class OptimizerOptions(Options):
    """The defaults are the paper's (section 5.3)."""

    optimizer: str = option(
        "adam", "Adam, or Muon for the blocks' matrices with Adam for the rest.", choices=("adam", "muon")
    )
    schedule: str = option(
        "inverse_square_root",
        "What the learning rate does after its warm-up.",
        choices=("inverse_square_root", "warmup_hold_decay"),
        may_change=True,
    )
    learning_rate: float | None = option(
        None, "The peak rate. The default is the paper's, (hidden_dim * warmup_steps)^-0.5.", may_change=True
    )
    warmup_steps: int = option(4000, "The steps until the peak rate.", may_change=True)
    weight_decay: float | None = option(
        None, "The rate of weight decay. 0 turns it off.", allowed=NOT_NEGATIVE, may_change=True
    )
    clip_norm: float | None = option(
        None, "The largest norm of the whole gradient. 0 turns it off.", allowed=NOT_NEGATIVE, may_change=True
    )


def _is_range_of_steps(value: str) -> bool:
    match = re.fullmatch(r" *([0-9]+) *, *([0-9]+) *", value)
    return match is not None and 1 <= int(match[1]) <= int(match[2])


class HardwareOptions(Options):
    accumulation_steps: int | None = option(
        None, "Work through each batch in this many parts. It is picked to fit the memory.", may_change=True
    )
    xla: bool = option(True, "Compile the training step with XLA.", may_change=True)
    precision: str = option(
        "float32", "The type to compute in.", choices=("float32", "mixed_bfloat16", "mixed_float16")
    )
    distribution: str | None = option(
        None,
        "How to use several devices. The default, auto, looks for GPUs and for TF_CONFIG.",
        choices=("auto", "none", "mirrored", "multi_worker"),
        may_change=True,
    )
    profile_steps: str | None = option(
        None,
        "Record these steps for TensorBoard's profiler. The first steps are spent on compiling.",
        allowed=Constraint("the first and the last step, as in 10,15", _is_range_of_steps),
        metavar="FIRST,LAST",
        may_change=True,
    )


class StoppingOptions(Options):
    monitor: str = option("bleu", "What decides which model is the best.", choices=("bleu", "chrf", "loss"))
    patience: int = option(
        0,
        "Stop after this many validations in a row without a better model. 0 never stops.",
        allowed=NOT_NEGATIVE,
        may_change=True,
    )


class CheckpointOptions(StoppingOptions):
    validate_every: int | None = option(
        None, "The steps between validations. It is picked to suit the corpus.", may_change=True
    )
    checkpoint_every: int | None = option(
        None, "The steps between checkpoints. It is picked to suit the corpus.", may_change=True
    )
    attention_images: int | None = option(
        None,
        "At each validation, draw the attention for this many of its sources in TensorBoard.",
        allowed=NOT_NEGATIVE,
        may_change=True,
    )
    keep_checkpoints: int = option(
        3, "How many checkpoints stay beside the best. All that are averaged stay.", may_change=True
    )
    average_checkpoints: int = option(
        5, "At the end, average this many of the last checkpoints. 1 turns it off.", may_change=True
    )


# The options of `train`, under the titles that its help and the manual give them.
GROUPS: dict[str, type[Options]] = {
    "run": RunOptions,
    "corpus": CorpusOptions,
    "cleaning": RunCleaningOptions,
    "augmentation": AugmentationOptions,
    "model": ModelOptions,
    "optimizer": OptimizerOptions,
    "hardware": HardwareOptions,
    "checkpoints and validation": CheckpointOptions,
    "search, stored with the model": BeamOptions,
}
OPTIONS = {name: declared for group in GROUPS.values() for name, declared in group.flags().items()}
# The two options of each pair exclude each other. If the user gives one, neither is taken from the
# configuration file or from the command that started the run.
_ALTERNATIVES = {
    "the length of the run": ("epochs", "steps"),
    "the training pairs": ("train", "corpus"),
    "the validation pairs": ("valid", "valid_set"),
}


class Configuration:
    """The options of a run that have a value so far, each checked. Any other reads as None.

    A run takes values from the user, the configuration file, its own folder and the corpus. So that none of
    these is hidden by a default, the declared defaults apply only in `select`.
    """

    def __init__(self, **values: Any) -> None:
        for name in values:
            require_known_key(name, OPTIONS)
        self._values = {
            name: plain_value(name, values[name]) for name in OPTIONS if values.get(name) is not None
        }
        for name, value in self._values.items():
            OPTIONS[name].check(value)
        for subject, (one, other) in _ALTERNATIVES.items():
            if one in self._values and other in self._values:
                raise InputError(f"Give {subject} as `{one}` or as `{other}`, not both.")
        self.select(AugmentationOptions)  # This checks the shares against each other.

    def __getattr__(self, name: str) -> Any:
        if name not in OPTIONS:
            raise AttributeError(name)
        return self._values.get(name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Configuration) and self._values == other._values

    @classmethod
    def read(cls, path: StrPath) -> "Configuration":
        try:
            values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except FileNotFoundError:
            raise InputError(f"{path} does not exist.") from None
        except ValueError as error:
            raise InputError(f"{path} is not a TOML file: {error}") from error
        for key, value in values.items():
            if isinstance(value, dict):
                remedy = (
                    f"Write [[{key}]] above each one" if key in TABLES else "Write every key at the top level"
                )
                raise InputError(f"{path} has a table [{key}]. {remedy}.")
        try:
            return cls(**values)
        except InputError as error:
            raise InputError(f"In {path}: {error}") from error

    def write(self, path: StrPath) -> None:
        lines = [f"{name} = {_toml(value)}\n" for name, value in self._values.items()]
        with atomic_file(path) as temporary:
            temporary.write_text("".join(lines), encoding="utf-8", errors="replace")

    def given(self, group: type[Options] | None = None) -> dict[str, Any]:
        """The options that have a value: all of them, or those of one group."""
        return dict(self._values) if group is None else group.among(self._values)

    def select(self, group: type[Group]) -> Group:
        """One typed group, with its defaults for whatever has no value."""
        return group(**self.given(group))

    def filled(self, defaults: Mapping[str, Any]) -> "Configuration":
        """A copy that takes what it lacks from `defaults`."""
        displaced = [name for pair in _ALTERNATIVES.values() if self._values.keys() & pair for name in pair]
        kept = {name: value for name, value in defaults.items() if name in OPTIONS and name not in displaced}
        return Configuration(**{**kept, **self._values})

    def with_absolute_paths(self) -> "Configuration":
        return Configuration(**_absolute("", self._values))


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name} = {_toml(each)}' for name, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    # JSON's strings and numbers are TOML's too.
    return json.dumps(value, ensure_ascii=False, default=operator.methodcaller("item"))


def _absolute(name: str, value: Any) -> Any:
    """The value of an option, with every path in it made absolute."""
    if isinstance(value, dict):
        return {key: _absolute(key, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_absolute(name, each) for each in value]
    is_model = name in ("init_from", "score_model") and not is_hub_name(value)
    is_path = is_model or name in ("train", "valid", "files", "output", "sentencepiece_model")
    return str(Path(value).expanduser().absolute()) if is_path and value else value
