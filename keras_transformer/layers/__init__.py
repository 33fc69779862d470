"""Section 3 of "Attention Is All You Need" and its later variants, with one subject in each file.

Read `embedding`, `positions`, `attention`, `feed_forward`, `residual`, `blocks` and `stacks`, in that order,
for the model. `cache` is for decoding, and `projection` holds int8 and LoRA.

Layers take and return `(batch, length, hidden_dim)`. In a mask, true means "may attend".
"""

from keras_transformer.layers.attention import MultiHeadAttention, scaled_dot_product_attention
from keras_transformer.layers.blocks import DecoderBlock, EncoderBlock
from keras_transformer.layers.cache import Cache
from keras_transformer.layers.embedding import SinusoidalPositionalEmbedding, TokenEmbedding
from keras_transformer.layers.feed_forward import FeedForward
from keras_transformer.layers.positions import LearnedPositions, SinusoidalPositions
from keras_transformer.layers.residual import Residual
from keras_transformer.layers.stacks import Decoder, Encoder

__all__ = [
    "Cache",
    "Decoder",
    "DecoderBlock",
    "Encoder",
    "EncoderBlock",
    "FeedForward",
    "LearnedPositions",
    "MultiHeadAttention",
    "Residual",
    "SinusoidalPositionalEmbedding",
    "SinusoidalPositions",
    "TokenEmbedding",
    "scaled_dot_product_attention",
]
