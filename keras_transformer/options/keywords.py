"""The keyword arguments of the public classes and functions, for editors and type checkers.

Each class here gives the names and types of an option class, for use as `**options: Unpack[...]`. Defaults,
checks and descriptions stay in the option classes, and `tests/test_types.py` fails if the two disagree.

`Unpack` may not repeat a named parameter, so a class leaves out the options that its users take by position.
An option with choices is a `str` and not a `Literal`, since its value often comes from a configuration file.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from keras_transformer.files import StrPath

Activation: TypeAlias = str | Callable[[Any], Any] | None
# One file of pairs, or two aligned files.
CorpusPaths: TypeAlias = StrPath | Sequence[StrPath]
# Several corpora. Each is a table with `files` and its own options, or the words that follow its flag.
CorpusTables: TypeAlias = StrPath | Sequence[Mapping[str, Any] | Sequence[StrPath]]


# Keras's own keywords, which are handed on to it.


class _UnnamedLayerKeywords(TypedDict, total=False):
    dtype: Any  # A name such as "mixed_bfloat16", or a `keras.DTypePolicy`.
    trainable: bool
    autocast: bool
    activity_regularizer: Any


class LayerKeywords(_UnnamedLayerKeywords, total=False):
    """What every Keras layer and model takes."""

    name: str | None


class KerasOptimizerKeywords(TypedDict, total=False):
    """What every Keras optimizer takes."""

    name: str | None
    weight_decay: float | None
    clipnorm: float | None
    clipvalue: float | None
    global_clipnorm: float | None
    use_ema: bool
    ema_momentum: float
    ema_overwrite_frequency: int | None
    loss_scale_factor: float | None
    gradient_accumulation_steps: int | None


class PredictKeywords(TypedDict, total=False):
    """What Keras's `predict` takes after `x`."""

    batch_size: int | None
    verbose: int | str
    steps: int | None
    callbacks: Any


class EvaluateKeywords(PredictKeywords, total=False):
    """What Keras's `evaluate` takes after `x`."""

    y: Any
    sample_weight: Any
    return_dict: bool


class FitKeywords(TypedDict, total=False):
    """What Keras's `fit` takes."""

    x: Any
    y: Any
    batch_size: int | None
    epochs: int
    verbose: int | str
    callbacks: Any
    validation_split: float
    validation_data: Any
    shuffle: bool
    class_weight: Mapping[int, float] | None
    sample_weight: Any
    initial_epoch: int
    steps_per_epoch: int | None
    validation_steps: int | None
    validation_batch_size: int | None
    validation_freq: int | Sequence[int]


# The layers and the model.


class _AttentionVariants(TypedDict, total=False):
    num_key_value_heads: int | None
    attention_dropout: float
    zero_init_output: bool
    position_encoding: str | None
    position_layout: str
    rotary_base: float
    relative_buckets: int
    relative_max_distance: int


class _FeedForwardVariants(TypedDict, total=False):
    gated: bool
    use_bias: bool
    zero_init_output: bool


class _Normalization(TypedDict, total=False):
    normalization: str
    normalization_epsilon: float


class _BlockVariants(_AttentionVariants, _FeedForwardVariants, _Normalization, total=False):
    key_dim: int | None
    value_dim: int | None


class _StackVariants(_BlockVariants, total=False):
    max_positions: int


class _ModelVariants(_StackVariants, total=False):
    num_decoder_layers: int | None
    activation: Activation
    tie_embeddings: bool
    tie_output: bool
    output_bias: bool
    token_dropout: float
    lora_rank: int | None


class _ModelSizes(TypedDict, total=False):
    """The options that `Transformer` takes by position, after the size of the vocabulary."""

    num_layers: int
    hidden_dim: int
    num_heads: int
    intermediate_dim: int
    dropout: float
    normalize_first: bool


class _PythonOnly(TypedDict, total=False):
    """The options of a model that `train` sets by itself."""

    target_vocabulary_size: int | None
    padding_id: int
    zero_padding_embedding: bool
    recipe: str


class AttentionKeywords(_AttentionVariants, LayerKeywords):
    """For `MultiHeadAttention`."""


class FeedForwardKeywords(_FeedForwardVariants, LayerKeywords):
    """For `FeedForward`."""


class NormalizationKeywords(_Normalization, LayerKeywords):
    """For `Residual` and the norm inside it."""


class BlockKeywords(_BlockVariants, LayerKeywords):
    """For `EncoderBlock` and `DecoderBlock`."""


class StackKeywords(_StackVariants, LayerKeywords):
    """For `Encoder` and `Decoder`."""


class ModelKeywords(_ModelVariants, _PythonOnly, LayerKeywords):
    """For `Transformer`."""


class PresetKeywords(_ModelSizes, _ModelVariants, _PythonOnly, _UnnamedLayerKeywords):
    """For `Transformer.from_preset`, whose `name` is the preset's."""


# Translating and generating.


class BeamKeywords(TypedDict, total=False):
    beam_size: int
    length_penalty: float


class GenerationKeywords(BeamKeywords, total=False):
    """For `generate`."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None


class SearchKeywords(GenerationKeywords, total=False):
    """For `Translator`, its methods, and every function that translates or stores a model."""

    max_extra_tokens: int
    max_source_tokens: int
    max_output_tokens: int | None
    beam_margin: float | None
    stop_loops: bool
    no_repeat_ngram_size: int
    banned_words: Sequence[str]
    task: str | None
    protect: bool
    protected_patterns: Sequence[str]
    glossary: StrPath | Mapping[str, str] | None
    join_lines: bool
    verify: bool
    shortlist: StrPath | Sequence[str] | None
    engine: str | None
    batch_size: int | None
    split_sentences: bool
    explain: bool
    max_row_tokens: int


class TaskKeywords(TypedDict, total=False):
    source_language: str | None
    target_language: str | None
    prefix: str | None


class LoadKeywords(SearchKeywords, TaskKeywords):
    """For `Translator.load`."""


# Corpora and training.


class CleaningKeywords(TypedDict, total=False):
    """For `clean_corpus`."""

    skip_rules: Sequence[str] | None
    max_length_ratio: float
    score_model: StrPath | None
    min_score: float | None


class AugmentationKeywords(TypedDict, total=False):
    """For `make_dataset`."""

    subword_dropout: float
    upper_case: float
    title_case: float
    copy_strings: float


class TrainKeywords(
    _ModelSizes,
    _ModelVariants,
    TaskKeywords,
    CleaningKeywords,
    AugmentationKeywords,
    BeamKeywords,
    total=False,
):
    """For `train`."""

    # The run.
    task: str | None
    valid: CorpusPaths | None
    corpus: CorpusTables | None
    valid_set: CorpusTables | None
    init_from: StrPath | None
    sentencepiece_model: StrPath | None
    vocabulary_size: int
    freeze: Sequence[str] | None
    preset: str | None
    epochs: int | None
    steps: int | None
    seed: int
    batch_tokens: int | None
    max_length: int
    row_widths: int | None
    label_smoothing: float
    # Reading and cleaning.
    columns: Sequence[int | str] | None
    reverse: bool | None
    corpus_format: str | None
    encoding: str | None
    clean: bool | None
    max_dropped: float
    exclude: CorpusTables | None
    # The optimizer.
    optimizer: str
    schedule: str
    learning_rate: float | None
    warmup_steps: int
    weight_decay: float | None
    clip_norm: float | None
    # The hardware.
    accumulation_steps: int | None
    xla: bool
    precision: str
    distribution: str | None
    profile_steps: Sequence[int | str] | None
    # Checkpoints and validation.
    monitor: str
    patience: int
    validate_every: int | None
    checkpoint_every: int | None
    attention_images: int | None
    keep_checkpoints: int
    average_checkpoints: int
