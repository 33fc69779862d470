"""Generating token ids from any model: in a graph under TensorFlow, and from Python under other backends."""

from collections.abc import Sequence
from typing import Any, Unpack

from keras_transformer.engines.probing import LogitsFunction
from keras_transformer.options.keywords import GenerationKeywords
from keras_transformer.tensors import BACKEND, Tensor

if BACKEND == "tensorflow":
    from keras_transformer.generation.graph import continue_prompts
else:
    from keras_transformer.generation.python import continue_prompts


def generate(
    model: LogitsFunction,
    prompts: Sequence[Sequence[int]] | Tensor,
    max_new_tokens: int | Tensor,
    *,
    context: Any = None,
    end_id: int | None = None,
    banned_ids: Sequence[int] = (),
    **options: Unpack[GenerationKeywords],
) -> list[list[int]] | Tensor:
    """Continue each prompt, greedily unless the options ask for a beam or for sampling.

    Under TensorFlow the first call traces a graph. Later calls reuse it, unless the beam's width or the
    banned ids change. Under JAX and PyTorch, Python drives the search, and JAX compiles the model's steps.
    A model of this package's layers keeps a cache. Any other reads its whole prefix again at each step.

    Inside a `tf.function`, `max_new_tokens` and every option but `beam_size` may be tensors too.

    Args:
        model: a Keras model or a function that maps `ids`, or `(context, ids)`, to logits of the shape
            `(batch, length, vocabulary_size)`, or to their softmax. A `Transformer` is one, with source ids
            as its context, padded on the right.
        prompts: a list of ids for each sequence, or a tensor, which may be ragged. They may differ in
            length, but none may be empty.
        max_new_tokens: the most tokens to add to each.
        context: an array with a row for each prompt, such as audio frames, or a tuple of such arrays.
        end_id: the token that ends a sequence. It is left out of the result.
        banned_ids: tokens that are never chosen.
        **options: `beam_size` and `length_penalty`; or `temperature`, `top_k`, `top_p` and `seed`.

    Returns:
        The new ids of each prompt: as lists, or inside a `tf.function` as a ragged tensor.

    Example:
        ```python
        ids = keras.Input((None,), dtype="int32")
        hidden = layers.Decoder(2, 4, 64, position_encoding="rotary")(layers.TokenEmbedding(100, 32)(ids))
        language_model = keras.Model(ids, keras.layers.Dense(100)(hidden))
        generate(language_model, [[5, 8, 2], [7]], max_new_tokens=10, temperature=0.8, seed=1)
        ```
    """
    return continue_prompts(model, prompts, max_new_tokens, context, end_id, tuple(banned_ids), options)
