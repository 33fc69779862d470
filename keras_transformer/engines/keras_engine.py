"""Running Keras models under a search, with TensorFlow's ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_transformer.engines.beam_cache import BeamCache, BeamTensors
from keras_transformer.engines.engine import Decoding, GraphEngine, Start
from keras_transformer.errors import InputError
from keras_transformer.layers import Cache
from keras_transformer.layers.cache import Ops, WeightsByLayer, active_ops, record_attention
from keras_transformer.model import Transformer
from keras_transformer.model.copies import is_customized, logits_differ, overridden, sample_ids
from keras_transformer.search.step import Rows, Step

# From `ids`, or from `(context, ids)`, to logits: `(batch, length, vocabulary_size)`.
LogitsFunction = Callable[[Any], tf.Tensor]


class KerasEngine(GraphEngine):
    """Runs one model or an ensemble. It reads the models' own variables, so it follows their training."""

    def __init__(self, models: Sequence[Transformer]) -> None:
        self.models = models
        for model in filter(is_customized, models):
            require_cacheable(model, sample_ids(model.vocabulary_size), model.target_vocabulary_size)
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
        # Projections skip the sources' padding, unless a user's code might read it or project other things.
        is_real = tf.not_equal(batch.source_ids, self.models[0].padding_id)
        ops = StepOps(transposed, None if any(map(is_customized, self.models)) else Rows.of(is_real))
        stepper = Stepper(self._model_for(batch.tokens), batch.source_ids, batch.start_ids, ops=ops)
        return Decoding(stepper.logits, BeamCache.first_tensors(stepper.prompts, batch.beam_size), stepper)

    def _model_for(self, tokens: tf.Tensor | None) -> LogitsFunction:
        if tokens is None:
            return lambda inputs: self.logits(*inputs)
        if not self._can_skip_logits:
            return lambda inputs: tf.gather(self.logits(*inputs), tokens, axis=2)
        project = output_layer(self.models[0], tokens)
        return lambda inputs: project(self.models[0].decode(inputs))

    def logits(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        """An ensemble's logits are the logarithm of the mean of its members' probabilities."""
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
        model: LogitsFunction,
        context: Any,
        prompts: tf.Tensor,
        lengths: tf.Tensor | None = None,
        ops: Ops | None = None,
    ) -> None:
        self._model, self._context = model, context
        with Cache(lengths, ops=ops or StepOps({})) as self.prompts:
            logits = _logits(model, context, prompts)
        self.logits = logits[:, -1] if lengths is None else tf.gather(logits, lengths - 1, batch_dims=1)

    def __call__(self, step: Step, tensors: BeamTensors) -> tuple[tf.Tensor, BeamTensors]:
        # The model gets its context again, but attention has cached it, so a graph drops those ops.
        context = None if self._context is None else tf.nest.map_structure(step.rows_of, self._context)
        with BeamCache(self.prompts, step, tensors) as cache:
            logits = _logits(self._model, context, step.rows.from_places(step.tokens)[:, None])
        return tf.squeeze(logits, 1), cache.tensors()


class StepOps(Ops):
    """Operations that compute what the layers' own do, but are faster in a search.

    On many processors TensorFlow hands products and softmax to oneDNN, which generates code for every new
    shape. The shapes in a beam search change at every step, so a step uses ops that oneDNN leaves alone.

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

    def swap_middle_axes(self, tensor: tf.Tensor) -> tf.Tensor:
        return swap_middle_axes(tensor)

    def project(self, inputs: tf.Tensor, matrix: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
        if transpose_b and id(matrix) in self._transposed:
            matrix, transpose_b = self._transposed[id(matrix)], False
        if inputs.shape.rank == 3 and inputs.shape[1] == 1:
            return tf.expand_dims(super().project(tf.squeeze(inputs, 1), matrix, transpose_b), 1)
        if self._source_rows is None:  # An encoder's large products gain from oneDNN.
            return Ops().project(inputs, matrix, transpose_b)
        rows = tf.gather(tf.reshape(inputs, (-1, inputs.shape[-1])), self._source_rows.place_of_row)
        return self._source_rows.to_places(Ops().project(rows, matrix, transpose_b))


def swap_middle_axes(tensor: tf.Tensor) -> tf.Tensor:
    """As in `Ops`, but without copying if one of the two axes has size 1, as the length has in a step."""
    _, first, second, last = tensor.shape
    if 1 in (first, second) and None not in (first, second, last):
        return tf.reshape(tensor, (-1, second, first, last))
    return tf.transpose(tensor, (0, 2, 1, 3))


def has_stock_output(model: Transformer) -> bool:
    """Whether the logits are the decoder's output times the output matrix, as no subclass has changed it."""
    return not overridden(model, "call", "logits")


def output_layer(model: Transformer, tokens: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
    """A function from the decoder's output to the logits of `tokens`. Their rows are gathered here, once."""
    rows = tf.cast(tf.gather(model.output_embeddings, tokens), tf.float32)
    if model.output_embeddings.dtype == "int8":
        rows /= tf.gather(model.target_embedding.embeddings_scale, tokens)[..., None]
    kernel = tf.linalg.matrix_transpose(rows)
    bias = None if model.output_bias is None else tf.gather(model.output_bias, tokens)

    def logits(hidden: tf.Tensor) -> tf.Tensor:
        products = tf.cast(active_ops().project(hidden, kernel), tf.float32)
        return products if bias is None else products + bias

    return logits


def upper_cross_attention(model: Transformer, recorded: WeightsByLayer) -> list[tf.Tensor]:
    """The recorded weights of the upper two thirds of the decoder's layers."""
    blocks = model.decoder.blocks
    layers = [block.cross_attention.sublayer for block in blocks[len(blocks) // 3 :]]
    return [recorded[layer] for layer in layers if layer in recorded]


def _cache_bytes_per_token(model: Transformer) -> int:
    options = model.options
    return 4 * len(model.decoder.blocks) * options.num_heads * sum(options.head_widths(options.hidden_dim))


def vocabulary_size_of(model: LogitsFunction, context: Any) -> int:
    """The width of the model's logits, found by calling it. `context` has one row."""
    return _logits(model, context, tf.zeros((1, 1), tf.int32)).shape[-1]


def require_cacheable(model: LogitsFunction, context: Any, vocabulary_size: int) -> None:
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


def require_room(model: LogitsFunction, context: Any, length: int) -> None:
    """Run a step at the last of `length` positions, so that too few learned positions are refused."""
    token = tf.zeros((1, 1), tf.int32)
    cache = Cache(lengths=[length - 1])
    for _ in range(2):
        with cache:
            _logits(model, context, token)


def _logits(model: LogitsFunction, context: Any, ids: tf.Tensor) -> tf.Tensor:
    logits = model(ids if context is None else (context, ids))
    if getattr(getattr(logits, "shape", None), "rank", None) != 3:
        raise InputError("The model must return one tensor of logits: (batch, length, vocabulary_size).")
    return tf.cast(logits, tf.float32)
