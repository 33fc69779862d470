"""Running Keras models under a search, with TensorFlow's ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_transformer.engines.beam_cache import BeamCache, BeamTensors
from keras_transformer.engines.engine import Decoding, GraphEngine, Start
from keras_transformer.errors import InputError
from keras_transformer.layers import Cache
from keras_transformer.layers.cache import WeightsByLayer, record_attention
from keras_transformer.layers.ops import Ops, ops
from keras_transformer.model import Transformer
from keras_transformer.model.copies import is_customized, logits_differ, overridden, sample_ids
from keras_transformer.search.step import Rows, Step

# On many processors it does that by default, and oneDNN then generates code for every new shape. The
# shapes in a beam search change at every step, which would make it several times slower.


class StepOps(Ops):
    """The ops of a search.

    Args:
        transposed: weight matrices that were transposed before the loop, each under the `id` of its variable.
            A product with a few rows is much faster if it need not transpose its matrix.
        source_rows: a row for each source token that is not padding. Give it only if every sequence that is
            projected is a source.
    """

    def __init__(self, transposed: dict[int, tf.Tensor], source_rows: Rows | None = None) -> None:
        self._transposed, self._source_rows = transposed, source_rows

    def matmul(self, left: tf.Tensor, right: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
        if left.dtype == tf.float16:  # The op below has no CPU kernel for it.
            return super().matmul(left, right, transpose_b)
        return tf.raw_ops.BatchMatMulV3(x=left, y=right, Tout=left.dtype, adj_y=transpose_b)

    def softmax(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.exp(tf.nn.log_softmax(scores))

    def project(self, inputs: tf.Tensor, matrix: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
        if transpose_b and id(matrix) in self._transposed:
            matrix, transpose_b = self._transposed[id(matrix)], False
        if inputs.shape.rank == 3 and inputs.shape[1] == 1:
            return tf.expand_dims(super().project(tf.squeeze(inputs, 1), matrix, transpose_b), 1)
        if self._source_rows is None:  # An encoder's large products gain from oneDNN.
            return Ops().project(inputs, matrix, transpose_b)
        rows = tf.gather(tf.reshape(inputs, (-1, inputs.shape[-1])), self._source_rows.place_of_row)
        return self._source_rows.to_places(Ops().project(rows, matrix, transpose_b))


def has_stock_output(model: Transformer) -> bool:
    """Whether the logits are the decoder's output times the output matrix, as no subclass has changed it."""
    return not overridden(model, "call", "logits")


def output_layer(model: Transformer, tokens: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
    """A function from the decoder's output to the logits of `tokens`. Their rows are gathered here, once."""
    rows = tf.cast(tf.gather(model.output_embeddings, tokens), tf.float32)
    if model.output_embeddings.dtype == "int8":
        rows /= tf.gather(model.source_embedding.embeddings_scale, tokens)[..., None]
    kernel = tf.linalg.matrix_transpose(rows)
    bias = None if model.output_bias is None else tf.gather(model.output_bias, tokens)

    def logits(hidden: tf.Tensor) -> tf.Tensor:
        products = tf.cast(ops().project(hidden, kernel), tf.float32)
        return products if bias is None else products + bias

    return logits


# From `ids`, or from `(context, ids)`, to logits: `(batch, length, vocabulary_size)`.
Model = Callable[[Any], tf.Tensor]


class Stepper:
    """Runs `model` on the prompts, and then on one token for each hypothesis each time that it is called.

    Args:
        context: what the model takes before its ids, such as source ids or audio frames, or None.
        prompts: `(batch, length)` ids, padded on the right if `lengths` gives their lengths.
        ops: the ops with which the model is traced.

    Attributes:
        logits: of the token that follows each prompt, `(batch, vocabulary_size)`.
        prompts: the cache of the prompts.
    """

    def __init__(
        self,
        model: Model,
        context: Any,
        prompts: tf.Tensor,
        lengths: tf.Tensor | None = None,
        ops: StepOps | None = None,
    ) -> None:
        self._model, self._context = model, context
        self._ops = ops or StepOps({})
        with self._ops.in_use(), Cache(lengths) as self.prompts:
            logits = _logits(model, context, prompts)
        self.logits = logits[:, -1] if lengths is None else tf.gather(logits, lengths - 1, batch_dims=1)

    def __call__(self, step: Step, tensors: BeamTensors) -> tuple[tf.Tensor, BeamTensors]:
        # The model gets its context again, but attention has cached it, so a graph drops those ops.
        context = None if self._context is None else tf.nest.map_structure(step.rows_of, self._context)
        with self._ops.in_use(), BeamCache(self.prompts, step, tensors) as cache:
            logits = _logits(self._model, context, step.rows.from_places(step.tokens)[:, None])
        return tf.squeeze(logits, 1), cache.tensors()


def vocabulary_size_of(model: Model, context: Any) -> int:
    """`context` has one row."""
    return _logits(model, context, tf.zeros((1, 1), tf.int32)).shape[-1]


def require_cacheable(model: Model, context: Any, vocabulary_size: int) -> None:
    """Refuse a model whose steps differ from its whole sequences. `context` has one row."""
    ids = sample_ids(vocabulary_size)
    whole = _logits(model, context, ids)
    cache, steps = Cache(), []
    for column in range(ids.shape[1]):
        with cache:
            steps.append(_logits(model, context, ids[:, column : column + 1]))
    if not cache.histories or logits_differ(whole, tf.concat(steps, 1), model):
        raise InputError(
            "This model gives other logits token by token than for a whole sequence, so it cannot be "
            "searched with a cache. Tokens may see each other only through a Decoder, a DecoderBlock or "
            "attention with use_causal_mask=True, and a layer that needs positions must ask "
            "`layers.Cache.active()` for them."
        )


def require_room(model: Model, context: Any, length: int) -> None:
    """Run a step at the last of `length` positions, so that too few learned positions are refused."""
    token = tf.zeros((1, 1), tf.int32)
    cache = Cache(lengths=[length - 1])
    for _ in range(2):
        with cache:
            _logits(model, context, token)


def _logits(model: Model, context: Any, ids: tf.Tensor) -> tf.Tensor:
    logits = model(ids if context is None else (context, ids))
    if getattr(getattr(logits, "shape", None), "rank", None) != 3:
        raise InputError("The model must return one tensor of logits: (batch, length, vocabulary_size).")
    return tf.cast(logits, tf.float32)


class KerasEngine(GraphEngine):
    """It reads the models' variables, so it follows them as they train."""

    def __init__(self, models: Sequence[Transformer]) -> None:
        self.models = models
        for model in filter(is_customized, models):
            require_cacheable(model, sample_ids(model.vocabulary_size), model.vocabulary_size)
        self.max_length = min(filter(None, (model.max_length for model in models)), default=None)
        self.cache_bytes_per_token = sum(map(_cache_bytes_per_token, models))
        # The members of an ensemble are each normalised over the whole vocabulary.
        self._can_skip_logits = len(models) == 1 and has_stock_output(models[0])

    def prepare(self, has_shortlist: bool) -> tuple[tf.Tensor, ...]:
        """The transposed output matrices, if the steps multiply by the whole of them."""
        if has_shortlist and self._can_skip_logits:
            return ()
        return tuple(tf.transpose(tf.cast(model.output_embeddings, tf.float32)) for model in self.models)

    def start(self, batch: Start, prepared: tuple[tf.Tensor, ...]) -> Decoding:
        transposed = dict(zip((id(model.output_embeddings) for model in self.models), prepared, strict=False))
        # Code of a user's may project other sequences than the sources, or read what their padding holds.
        is_real = tf.not_equal(batch.source_ids, self.models[0].padding_id)
        ops = StepOps(transposed, None if any(map(is_customized, self.models)) else Rows.of(is_real))
        stepper = Stepper(self._model_for(batch.tokens), batch.source_ids, batch.start_ids, ops=ops)
        return Decoding(stepper.logits, BeamCache.first_tensors(stepper.prompts, batch.beam_size), stepper)

    def _model_for(self, tokens: tf.Tensor | None) -> Model:
        if tokens is None:
            return lambda inputs: self.logits(*inputs)
        if not self._can_skip_logits:
            return lambda inputs: tf.gather(self.logits(*inputs), tokens, axis=2)
        project = output_layer(self.models[0], tokens)
        return lambda inputs: project(self.models[0].decode(inputs))

    def logits(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        """Those of an ensemble are the logarithm of the mean of its members' probabilities."""
        each = [model((source_ids, target_ids)) for model in self.models]
        if len(each) == 1:
            return each[0]
        return tf.reduce_logsumexp(tf.nn.log_softmax(tf.stack(each)), 0) - math.log(len(each))

    def cross_attention(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor | None:
        model = self.models[0]
        with record_attention() as recorded:
            model((source_ids, target_ids))
        weights = upper_cross_attention(model, recorded)
        return tf.reduce_mean(tf.cast(tf.concat(weights, 1)[0], tf.float32), 0) if weights else None


def upper_cross_attention(model: Transformer, recorded: WeightsByLayer) -> list[tf.Tensor]:
    """The recorded weights of the upper two thirds of the decoder's layers."""
    blocks = model.decoder.blocks
    layers = [block.cross_attention.sublayer for block in blocks[len(blocks) // 3 :]]
    return [recorded[layer] for layer in layers if layer in recorded]


def _cache_bytes_per_token(model: Transformer) -> int:
    options = model.options
    return 4 * len(model.decoder.blocks) * options.num_heads * sum(options.head_widths(options.hidden_dim))
