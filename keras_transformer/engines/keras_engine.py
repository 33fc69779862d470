"""Running Keras models under a search, with TensorFlow's ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_transformer.engines.beam_cache import BeamCache, BeamTensors
from keras_transformer.engines.engine import Decoding, GraphEngine, Start
from keras_transformer.engines.probing import LogitsFunction, ProbedModel, call_on
from keras_transformer.errors import InputError
from keras_transformer.keras_internals import all_layers
from keras_transformer.layers import Cache, DecoderBlock
from keras_transformer.layers.cache import Ops, WeightsByLayer, active_ops, record_attention
from keras_transformer.model import Transformer
from keras_transformer.model.copies import is_customized, overridden, sample_ids
from keras_transformer.search.step import Step


class KerasEngine(GraphEngine):
    """Runs one model or an ensemble. It reads the models' own variables, so it follows their training.

    A model is a `Transformer`, or any Keras model from `(source_ids, target_ids)` to logits or probabilities.

    Attributes:
        vocabulary_size: that of the targets.
        is_cacheable: false if each step has to read the whole prefix again, as with Keras's own attention.
        gives_logits: false if a model ends in a softmax.
    """

    def __init__(self, models: Sequence[keras.Model]) -> None:
        self.models = models
        self._transformers = [model for model in models if isinstance(model, Transformer)]
        with tf.init_scope():
            members = list(map(_member, models))
        self._functions = [member.logits for member in members]
        self.vocabulary_size = members[0].vocabulary_size
        if any(member.vocabulary_size != self.vocabulary_size for member in members):
            raise InputError("The models of an ensemble must have one vocabulary, but their sizes differ.")
        self.is_cacheable = all(member.is_cacheable for member in members)
        self.gives_logits = all(member.gives_logits for member in members)
        self.max_length = min(filter(None, (member.max_length for member in members)), default=None)
        self.cache_bytes_per_token = sum(member.bytes_per_token for member in members)
        self._is_stock = not any(map(is_customized, models))
        # The members of an ensemble are each normalised over the whole vocabulary.
        self._can_skip_logits = len(models) == 1 and has_stock_output(models[0])

    def prepare(self, has_shortlist: bool) -> tuple[tf.Tensor, ...]:
        """The transposed output matrices, if the steps multiply by the whole of them."""
        if has_shortlist and self._can_skip_logits:
            return ()
        matrices = (model.output_embeddings for model in self._transformers)
        return tuple(tf.transpose(tf.cast(matrix, tf.float32)) for matrix in matrices)

    def start(self, batch: Start, prepared: tuple[tf.Tensor, ...]) -> Decoding:
        model = self._model_for(batch.tokens)
        if not self.is_cacheable:
            return PrefixStepper(model, batch.source_ids, batch.start_ids).decoding(batch.beam_size)
        matrices = (id(model.output_embeddings) for model in self._transformers)
        ops = StepOps(dict(zip(matrices, prepared, strict=False)))
        return Stepper(model, batch.source_ids, batch.start_ids, ops=ops).decoding(batch.beam_size)

    def _model_for(self, tokens: tf.Tensor | None) -> LogitsFunction:
        if tokens is None:
            return lambda inputs: self.logits(*inputs)
        if not self._can_skip_logits:
            return lambda inputs: tf.gather(self.logits(*inputs), tokens, axis=2)
        project = output_layer(self.models[0], tokens)
        return lambda inputs: project(self.models[0].decode(inputs))

    def logits(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        """An ensemble's logits are the logarithm of the mean of its members' probabilities."""
        each = [function((source_ids, target_ids)) for function in self._functions]
        if len(each) == 1:
            return each[0]
        return tf.reduce_logsumexp(tf.nn.log_softmax(tf.stack(each)), 0) - math.log(len(each))

    def cross_attention(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor | None:
        with record_attention() as recorded:
            self._functions[0]((source_ids, target_ids))
        if not (weights := upper_cross_attention(self.models[0], recorded)):
            return None
        mean = tf.reduce_mean(tf.cast(tf.concat(weights, 1)[0], tf.float32), 0)
        # A model that takes only one length has read padding too.
        return mean if self._is_stock else mean[: tf.shape(target_ids)[1], : tf.shape(source_ids)[1]]


class _Member(NamedTuple):
    """What the engine knows of one of its models. `ProbedModel` describes the fields."""

    logits: LogitsFunction
    vocabulary_size: int
    max_length: int | None
    bytes_per_token: int
    is_cacheable: bool = True
    gives_logits: bool = True


def _member(model: keras.Model) -> _Member:
    """A stock `Transformer` is known from its options. Any other model is tried on a few tokens."""
    if not is_customized(model):
        options = model.options
        floats = len(model.decoder.blocks) * options.num_heads * sum(options.head_widths(options.hidden_dim))
        return _Member(model, model.target_vocabulary_size, model.max_length, 4 * floats)
    if isinstance(model, Transformer):
        probed, max_length = ProbedModel(model, sample_ids(model.vocabulary_size)), model.max_length
    else:
        probed = ProbedModel(model, tf.constant([[2, 1, 3, 1]]))
        max_length = min(filter(None, (probed.longest_source(), probed.longest_ids())), default=None)
    facts = probed.bytes_per_token, probed.is_cacheable, not probed.gives_probabilities
    return _Member(probed, probed.vocabulary_size, max_length, *facts)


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
            logits = call_on(model, context, prompts)
        self.logits = logits[:, -1] if lengths is None else tf.gather(logits, lengths - 1, batch_dims=1)

    def __call__(self, step: Step, tensors: BeamTensors) -> tuple[tf.Tensor, BeamTensors]:
        # The model gets its context again, but attention has cached it, so a graph drops those ops.
        context = _rows_of(self._context, step)
        with BeamCache(self.prompts, step, tensors) as cache:
            logits = call_on(self._model, context, step.rows.from_places(step.tokens)[:, None])
        return tf.squeeze(logits, 1), cache.tensors()

    def decoding(self, beam_size: int) -> Decoding:
        return Decoding(self.logits, BeamCache.first_tensors(self.prompts, beam_size), self)


class PrefixStepper:
    """A `Stepper` for a model without a cache. Each step runs it on every hypothesis's whole sequence."""

    def __init__(
        self, model: LogitsFunction, context: Any, prompts: tf.Tensor, lengths: tf.Tensor | None = None
    ) -> None:
        self._model, self._context, self._prompts = model, context, prompts
        self._lengths = tf.shape(prompts)[1] + tf.zeros_like(prompts[:, 0]) if lengths is None else lengths
        self.logits = tf.gather(call_on(model, context, prompts), self._lengths - 1, batch_dims=1)

    def __call__(self, step: Step, no_tensors: tuple[()]) -> tuple[tf.Tensor, tuple[()]]:
        prompts, lengths = step.rows_of(self._prompts), step.rows_of(self._lengths)
        width, last = tf.shape(prompts)[1], lengths + step.index - 1
        # The new tokens follow each prompt directly. A shorter row repeats its last token to the end, which
        # changes no earlier logits.
        columns = tf.minimum(tf.range(tf.reduce_max(last) + 1), last[:, None])
        columns += tf.where(columns < lengths[:, None], 0, width - lengths[:, None])
        ids = tf.gather(tf.concat([prompts, step.ids], 1), columns, batch_dims=1)
        logits = call_on(self._model, _rows_of(self._context, step), ids)
        return tf.gather(logits, last, batch_dims=1), no_tensors

    def decoding(self, beam_size: int) -> Decoding:
        return Decoding(self.logits, (), self)


def _rows_of(context: Any, step: Step) -> Any:
    return None if context is None else tf.nest.map_structure(step.rows_of, context)


class StepOps(Ops):
    """Operations that compute what the layers' own do, but are faster in a search.

    On many processors TensorFlow hands products to oneDNN, which generates code for every new shape. The
    shapes in a beam search change at every step, so a step uses an op that oneDNN leaves alone.

    Args:
        transposed: weight matrices that were transposed before the loop, each under the `id` of its variable.
            A product with a few rows is much faster if it need not transpose its matrix.
    """

    def __init__(self, transposed: dict[int, tf.Tensor]) -> None:
        self._transposed = transposed

    def matmul(self, left: tf.Tensor, right: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
        if left.dtype == tf.float16:  # The op below has no CPU kernel for it.
            return super().matmul(left, right, transpose_b)
        return tf.raw_ops.BatchMatMulV3(x=left, y=right, Tout=left.dtype, adj_y=transpose_b)

    def project(self, inputs: tf.Tensor, matrix: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
        if transpose_b and id(matrix) in self._transposed:
            matrix, transpose_b = self._transposed[id(matrix)], False
        if inputs.shape.rank == 3 and inputs.shape[1] == 1:
            return tf.expand_dims(super().project(tf.squeeze(inputs, 1), matrix, transpose_b), 1)
        return Ops().project(inputs, matrix, transpose_b)  # An encoder's large products gain from oneDNN.


def has_stock_output(model: keras.Model) -> bool:
    """Whether the logits are the decoder's output times the output matrix, as no subclass has changed it."""
    return isinstance(model, Transformer) and not overridden(model, "call", "logits")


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


def upper_cross_attention(model: keras.Model, recorded: WeightsByLayer) -> list[tf.Tensor]:
    """The recorded weights of the upper two thirds of the decoder's layers."""
    blocks = [layer for layer in all_layers(model) if isinstance(layer, DecoderBlock)]
    cross = {block.cross_attention.sublayer for block in blocks if block.cross_attention is not None}
    weights = [weights for layer, weights in recorded.items() if layer in cross]
    return weights[len(weights) // 3 :]
