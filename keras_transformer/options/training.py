"""The options of a training run, apart from those of its model and its search."""

from keras_transformer.errors import InputError
from keras_transformer.options.base import NOT_NEGATIVE, RATE, SEED, Options, Rule, option
from keras_transformer.options.corpora import CORPUS_PATHS, TABLES_METAVAR
from keras_transformer.options.languages import PrefixOptions
from keras_transformer.options.model import PRESETS


class RunOptions(PrefixOptions):
    train: list[str] | None = option(
        None, "The corpus: one file of pairs, or two aligned files.", rule=CORPUS_PATHS, may_change=True
    )
    valid: list[str] | None = option(
        None, "The validation corpus. By default it is held out of train.", rule=CORPUS_PATHS, may_change=True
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
    output: str | None = option(None, "The run's folder. The same command resumes in it.", may_change=True)
    init_from: str | None = option(None, "A model to fine-tune: a folder, or a Hub name.")
    sentencepiece_model: str | None = option(
        None, "A SentencePiece model of your own, in place of a vocabulary that is learnt.", metavar="FILE"
    )
    freeze: list[str] | None = option(
        None,
        "Layers that do not train, such as embedding, encoder, decoder/block_0 or */feed_forward.",
        rule=Rule("a list of layers' paths", lambda paths: all(type(path) is str for path in paths)),
        metavar="LAYER",
    )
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
    row_widths: int | None = option(
        None,
        "The most shapes of batch, each of which is compiled separately. It is picked to suit the corpus.",
    )
    label_smoothing: float = option(
        0.1, "The probability that is spread over the vocabulary, ε_ls.", rule=RATE, may_change=True
    )


class AugmentationOptions(Options):
    """Changes to the training pairs, which are drawn anew in each epoch."""

    subword_dropout: float = option(
        0.0, "The chance that a token is split into two that spell it, and likewise each half.", rule=RATE
    )
    upper_case: float = option(0.0, "The share of pairs that are put in capitals.", rule=RATE)
    title_case: float = option(0.0, "The share of pairs that are put in Title Case.", rule=RATE)
    copy_strings: float = option(
        0.0,
        "The share of pairs that get a number, a placeholder or a rare string on both sides, so that the "
        "model learns to copy.",
        rule=RATE,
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
        None, "The rate of weight decay. 0 turns it off.", rule=NOT_NEGATIVE, may_change=True
    )
    clip_norm: float | None = option(
        None, "The largest norm of the whole gradient. 0 turns it off.", rule=NOT_NEGATIVE, may_change=True
    )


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
    attention_images: int | None = option(
        None,
        "At each validation, draw the attention for this many of its sources in TensorBoard.",
        rule=NOT_NEGATIVE,
        may_change=True,
    )
    keep_checkpoints: int = option(
        3, "How many checkpoints stay beside the best. All that are averaged stay.", may_change=True
    )
    average_checkpoints: int = option(
        5, "At the end, average this many of the last checkpoints. 1 turns it off.", may_change=True
    )
