"""The options of a training run, apart from those of its model and its search."""

from keras_transformer.options.base import NOT_NEGATIVE, RATE, SEED, Options, Rule, option
from keras_transformer.options.languages import LanguageOptions, PrefixOptions
from keras_transformer.options.model import PRESETS

CORPUS_PATHS = Rule(
    "one file of pairs, or two aligned files",
    lambda paths: isinstance(paths, list) and len(paths) in (1, 2) and all(type(p) is str for p in paths),
)


class CorpusOptions(LanguageOptions):
    """How to read a corpus. They may change in a run as long as the pairs stay the same."""

    columns: str | None = option(
        None, "The source's and the target's column as A,B: names, or numbers from 1.", may_change=True
    )
    reverse: bool | None = option(None, "Swap source and target.", may_change=True)
    corpus_format: str | None = option(
        None,
        "text, tsv, csv, xlsx, jsonl, parquet, tmx, xliff, po, wmt, zip, subtitles, sgml, xml or tags, "
        "if the file does not show it.",
        may_change=True,
    )
    encoding: str | None = option(None, "The files' encoding, if not UTF-8 or UTF-16.", may_change=True)


class RunOptions(PrefixOptions):
    train: list[str] | None = option(
        None, "The corpus: one file of pairs, or two aligned files.", rule=CORPUS_PATHS, may_change=True
    )
    valid: list[str] | None = option(
        None, "The validation corpus. By default it is held out of train.", rule=CORPUS_PATHS, may_change=True
    )
    output: str | None = option(None, "The run's folder. The same command resumes in it.", may_change=True)
    init_from: str | None = option(None, "A model to fine-tune: a folder, or a Hub name.")
    preset: str | None = option(
        None, "The size of a new model. It is picked to suit the corpus.", choices=tuple(PRESETS)
    )
    epochs: int | None = option(
        None, "The length of the run. It is picked to suit the corpus.", may_change=True
    )
    steps: int | None = option(None, "The length of the run, instead of epochs.", may_change=True)
    seed: int = option(0, "Seeds the weights, dropout, the held-out pairs and the data's order.", rule=SEED)
    batch_tokens: int | None = option(
        None, "The tokens in one update, on each replica. It is picked to suit the corpus."
    )
    max_length: int = option(256, "A pair with more tokens on a side is skipped.")
    label_smoothing: float = option(
        0.1, "The probability that is spread over the vocabulary, ε_ls.", rule=RATE, may_change=True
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
        None, "The rate of weight decay. 0 turns it off.", rule=NOT_NEGATIVE, may_change=True
    )
    clip_norm: float | None = option(
        None, "The largest norm of the whole gradient. 0 turns it off.", rule=NOT_NEGATIVE, may_change=True
    )


class HardwareOptions(Options):
    accumulation_steps: int = option(
        1, "Work through each batch in this many parts, to save memory.", may_change=True
    )
    precision: str = option(
        "float32", "The type to compute in.", choices=("float32", "mixed_bfloat16", "mixed_float16")
    )
    distribution: str | None = option(
        None,
        "How to use several devices. The default, auto, looks for GPUs and for TF_CONFIG.",
        choices=("auto", "none", "mirrored", "multi_worker"),
        may_change=True,
    )


class StoppingOptions(Options):
    monitor: str = option("bleu", "What decides which model is the best.", choices=("bleu", "chrf", "loss"))
    patience: int = option(
        0,
        "Stop after this many validations in a row without a better model. 0 never stops.",
        rule=NOT_NEGATIVE,
        may_change=True,
    )


class CheckpointOptions(StoppingOptions):
    validate_every: int | None = option(
        None, "The steps between validations. It is picked to suit the corpus.", may_change=True
    )
    checkpoint_every: int | None = option(
        None, "The steps between checkpoints. It is picked to suit the corpus.", may_change=True
    )
    keep_checkpoints: int = option(
        3, "How many checkpoints stay beside the best. All that are averaged stay.", may_change=True
    )
    average_checkpoints: int = option(
        5, "At the end, average this many of the last checkpoints. 1 turns it off.", may_change=True
    )
