"""The options of the layers and of the model. The defaults are those of the paper's base model.

A layer takes one of these groups, and every larger layer takes it too, by inheritance. So a new option is
a line here, a line in `keywords.py` and the code that uses it. A model that was stored without the option
gets its default, so a default that changes what a model computes needs a migration.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from keras_transformer.errors import InputError, require
from keras_transformer.options.base import NOT_NEGATIVE, RATE, Constraint, Options, option

# These are added to a stack's inputs. The other encodings act inside self-attention.
ABSOLUTE_ENCODINGS = ("sinusoidal", "learned")
POSITION_ENCODINGS = (*ABSOLUTE_ENCODINGS, "rotary", "relative")


class SinusoidOptions(Options):
    position_layout: str = option(
        "interleaved",
        "Which columns form a pair in sinusoids and in rotary positions: neighbours, as in the paper, "
        "or one from each half, as in Marian and Llama. fairseq is the sinusoids of M2M-100 and NLLB: "
        "halves whose wavelengths are spaced a little differently, with positions that count from 2.",
        choices=("interleaved", "halves", "fairseq"),
    )


class LearnedPositionOptions(Options):
    max_positions: int = option(512, "With learned positions, the length of the longest sequence.")


class ProjectionOptions(Options):
    use_bias: bool = option(True, "Give the projections biases.")
    zero_init_output: bool = option(
        False,
        "Start the last projection of attention and of the feed-forward network at zero. Each block then "
        "starts as the identity, and short runs learn sooner.",
    )


class AttentionOptions(ProjectionOptions, SinusoidOptions):
    num_heads: int = option(8, "The number of attention heads, h.")
    key_dim: int | None = option(
        None, "The width of one head's queries and keys, d_k. The default is hidden_dim / num_heads."
    )
    value_dim: int | None = option(None, "The width of one head's values, d_v. The default is key_dim.")
    num_key_value_heads: int | None = option(
        None, "Fewer heads for keys and values, each shared by a group of query heads."
    )
    attention_dropout: float = option(
        0.0, "The rate of dropout on attention weights.", allowed=RATE, may_change=True
    )
    position_encoding: str | None = option(
        None,
        "How positions are encoded. A layer has none by default, and a Transformer has sinusoids.",
        choices=POSITION_ENCODINGS,
    )
    rotary_base: float = option(10000.0, "With rotary positions, the base of the wavelengths.")
    relative_buckets: int = option(
        32,
        "With relative positions, the number of buckets that distances fall into.",
        allowed=Constraint("at least 4", lambda value: value >= 4),
    )
    relative_max_distance: int = option(
        128, "With relative positions, the distance from which all share the last bucket."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (shared := self.num_key_value_heads) is not None:
            rule = f"a divisor of num_heads={self.num_heads}"
            require(self.num_heads % shared == 0, "num_key_value_heads", rule, shared)
        if (self.position_encoding, self.position_layout) == ("rotary", "fairseq"):
            raise InputError(
                "position_layout='fairseq' is only for sinusoids. For rotary ones, use 'halves'."
            )
        rule, distance = f"above half of relative_buckets={self.relative_buckets}", self.relative_max_distance
        require(distance > self.relative_buckets // 2, "relative_max_distance", rule, distance)

    def head_widths(self, hidden_dim: int) -> tuple[int, int]:
        """d_k and d_v, for inputs of this width."""
        if self.key_dim is None:
            rule = f"a divisor of hidden_dim={hidden_dim}"
            require(hidden_dim % self.num_heads == 0, "num_heads", rule, self.num_heads)
        key_dim = self.key_dim or hidden_dim // self.num_heads
        if self.position_encoding == "rotary" and key_dim % 2:
            raise InputError(
                "position_encoding='rotary' turns pairs of columns, so `key_dim`, which defaults to "
                f"hidden_dim / num_heads, must be even. It is {key_dim}."
            )
        return key_dim, self.value_dim or key_dim


class FeedForwardOptions(ProjectionOptions):
    intermediate_dim: int = option(2048, "The inner width of the feed-forward network, d_ff.")
    activation: Any = option(
        "relu", "The feed-forward network's activation: one of Keras's, or gelu_tanh for GELU's tanh form."
    )
    gated: bool = option(
        False, "Multiply the activation by a second projection: SwiGLU with silu, and GEGLU with gelu."
    )


class NormalizationOptions(Options):
    normalization: str = option(
        "layer",
        "LayerNorm, or RMSNorm, which neither subtracts the mean nor adds an offset.",
        choices=("layer", "rms"),
    )
    normalization_epsilon: float = option(1e-5, "What normalisation adds to the variance.")


class ResidualOptions(NormalizationOptions):
    dropout: float = option(
        0.1,
        "The rate of dropout on each sublayer's output and on a Transformer's embeddings, P_drop.",
        allowed=RATE,
        may_change=True,
    )
    normalize_first: bool = option(
        False, "Normalise before each sublayer (pre-norm), not after it as the paper does."
    )


class BlockOptions(ResidualOptions, FeedForwardOptions, AttentionOptions):
    """The options of a block: those of its attention, its feed-forward network and its residuals."""


class StackOptions(LearnedPositionOptions, BlockOptions):
    num_layers: int = option(6, "The number of blocks in a stack, N.")


class EmbeddingOptions(Options):
    vocabulary_size: int = option(dataclasses.MISSING, "The number of tokens, which both languages share.")
    hidden_dim: int = option(512, "The width of the model, d_model.")
    padding_id: int = option(0, "The id that is masked.", allowed=NOT_NEGATIVE, is_flag=False)
    zero_padding_embedding: bool = option(
        False, "Embed padding_id as zeros, from which Marian's decoder starts.", is_flag=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        is_id = self.padding_id < self.vocabulary_size
        require(is_id, "padding_id", "an id of the vocabulary", self.padding_id)


class SinusoidalEmbeddingOptions(SinusoidOptions, EmbeddingOptions):
    """The options of an embedding that adds sinusoids."""


class ModelOptions(StackOptions, EmbeddingOptions):
    target_vocabulary_size: int | None = option(
        None,
        "The number of tokens in the target's own vocabulary, if it has one. vocabulary_size is then the "
        "source's, and only the target's embedding is tied to the output.",
        is_flag=False,
    )
    num_decoder_layers: int | None = option(None, "The decoder's depth, if it is not num_layers.")
    tie_embeddings: bool = option(True, "Use one matrix for source, target and output, and not three.")
    tie_output: bool = option(True, "If this is off, the output has its own matrix despite tie_embeddings.")
    output_bias: bool = option(False, "Add a learned bias to the logits.")
    token_dropout: float = option(
        0.0, "The share of input tokens that training replaces by padding_id.", allowed=RATE, may_change=True
    )
    lora_rank: int | None = option(
        None, "Freeze the weights, and train an update of this rank to every projection (LoRA)."
    )
    recipe: str = option(
        "paper",
        "How compile() trains when it gets no optimizer.",
        choices=("paper", "small_corpus", "mini", "fine_tuning", "t5_fine_tuning"),
        is_flag=False,
        may_change=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.head_widths(self.hidden_dim)
        is_id = self.padding_id < (self.target_vocabulary_size or self.vocabulary_size)
        require(is_id, "padding_id", "an id of the target's vocabulary too", self.padding_id)

    def spelled_out(self) -> "ModelOptions":
        """A copy in which the depth of the decoder and the position encoding have values, and not None."""
        return self.replace(
            num_decoder_layers=self.num_decoder_layers or self.num_layers,
            position_encoding=self.position_encoding or "sinusoidal",
        )


PRESETS: dict[str, dict[str, Any]] = {
    "base": {},
    "big": {"hidden_dim": 1024, "num_heads": 16, "intermediate_dim": 4096, "dropout": 0.3},
    "small": {"num_heads": 4, "intermediate_dim": 1024, "dropout": 0.3, "recipe": "small_corpus"},
    "tiny": {
        "num_layers": 4,
        "hidden_dim": 128,
        "num_heads": 4,
        "intermediate_dim": 256,
        "normalize_first": True,
        "recipe": "small_corpus",
    },
    "mini": {
        "num_layers": 4,
        "num_decoder_layers": 2,
        "hidden_dim": 128,
        "num_heads": 4,
        "intermediate_dim": 192,
        "normalize_first": True,
        "normalization": "rms",
        "position_encoding": "rotary",
        "activation": "silu",
        "gated": True,
        "use_bias": False,
        "zero_init_output": True,
        "recipe": "mini",
    },
}


def preset_options(name: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """A preset's options with `changes`. Given alone, `num_layers` is the depth of both stacks."""
    require(name in PRESETS, "preset", f"in {tuple(PRESETS)}", name)
    follows = {"num_decoder_layers": None} if "num_layers" in changes else {}
    return {**PRESETS[name], **follows, **changes}
