"""Running Keras models under a search, with TensorFlow's ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.engines.beam_cache import BeamCache, BeamTensors
from keras_transformer.engines.engine import Engine, Hypotheses, SearchSettings, SourceBatch
from keras_transformer.engines.probing import LogitsFunction, ProbedModel, call_on
from keras_transformer.errors import InputError
from keras_transformer.keras_internals import all_layers
from keras_transformer.layers import Cache, DecoderBlock
from keras_transformer.layers.cache import Ops, WeightsByLayer, active_ops, record_attention
from keras_transformer.model import Transformer
from keras_transformer.model.copies import is_customized, overridden, sample_ids
from keras_transformer.search.beam import BeamSearch, Choice, GivesUp, Shortlist, StepFunction
from keras_transformer.search.step import NO_TOKEN, Step
from keras_transformer.tensors import sizes

# What `BeamSearch` needs of a model: the logits of the first token, the cache, and the step function.
Decoding = tuple[tf.Tensor, Any, StepFunction]


class KerasEngine(Engine):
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
            self._functions = list(map(_logits_function, models))
            limits = [model.max_length for model in self._transformers]
            for model, function in zip(models, self._functions, strict=True):
                if not isinstance(model, Transformer):
                    limits += function.longest_source(), function.longest_ids()
        probed = [each for each in self._functions if isinstance(each, ProbedModel)]
        stock = [each for each in self._functions if isinstance(each, Transformer)]
        widths = {each.target_vocabulary_size for each in stock} | {each.vocabulary_size for each in probed}
        if len(widths) > 1:
            raise InputError("The models of an ensemble must have one vocabulary, but their sizes differ.")
        (self.vocabulary_size,) = widths
        self.is_cacheable = all(each.is_cacheable for each in probed)
        self.gives_logits = not any(each.gives_probabilities for each in probed)
        self.max_length = min(filter(None, limits), default=None)
        self.cache_bytes_per_token = sum(map(_cache_bytes, self._functions))
        self._is_stock = not probed
        # The members of an ensemble are each normalised over the whole vocabulary.
        self._can_skip_logits = len(models) == 1 and has_stock_output(models[0])

    def prepare(self, has_shortlist: bool) -> tuple[tf.Tensor, ...]:
        """Once for all the batches of a request: the transposed output matrices, if the steps need them."""
        if has_shortlist and self._can_skip_logits:
            return ()
        matrices = (model.output_embeddings for model in self._transformers)
        return tuple(tf.transpose(tf.cast(matrix, tf.float32)) for matrix in matrices)

    def search(
        self,
        batch: SourceBatch,
        settings: SearchSettings,
        steering: Callable[[Shortlist | None], tuple[Choice, GivesUp]],
        prepared: tuple[tf.Tensor, ...],
    ) -> Hypotheses:
        """Run the beam search on one batch. `steering` gives the rules and the strategy that it obeys."""
        source_ids, beam_size, end_id = batch.source_ids, settings.beam_size, settings.end_id
        shortlist = None if settings.shortlist is None else Shortlist(settings.shortlist, batch.own_tokens)
        start_ids = tf.tile([settings.start_ids], (sizes(source_ids)[0], 1))
        model = self._model_for(shortlist)
        if self.is_cacheable:
            matrices = (id(each.output_embeddings) for each in self._transformers)
            transposed = dict(zip(matrices, prepared, strict=False))
            logits, cache, step = start_with_cache(model, source_ids, start_ids, beam_size, None, transposed)
        else:
            logits, cache, step = start_without_cache(model, source_ids, start_ids)
        choose, gives_up = steering(shortlist)
        beam = BeamSearch(step, choose, end_id, beam_size, batch.text_ids, gives_up)
        ids, scores = (field[:, : batch.n] for field in beam.run(logits, cache, batch.bounds, batch.n))

        is_end = tf.equal(ids, end_id)
        is_text = (ids > NO_TOKEN) & ~is_end
        return Hypotheses(
            tf.gather_nd(ids, tf.where(is_text)),
            tf.reshape(tf.reduce_sum(tf.cast(is_text, tf.int32), -1), (-1,)),
            tf.reshape(scores, (-1,)),
            ~tf.reduce_any(is_end[:, 0], 1),
        )

    def _model_for(self, shortlist: Shortlist | None) -> LogitsFunction:
        if shortlist is None:
            return lambda inputs: self.logits(*inputs)
        if not self._can_skip_logits:
            return lambda inputs: tf.gather(self.logits(*inputs), shortlist.tokens, axis=2)
        project = output_layer(self.models[0], shortlist.tokens)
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


def _logits_function(model: keras.Model) -> Any:
    """A stock `Transformer` is known from its options. Any other model is tried on a few tokens."""
    if not isinstance(model, Transformer):
        return ProbedModel(model, tf.constant([[2, 1, 3, 1]]))
    return ProbedModel(model, sample_ids(model.vocabulary_size)) if is_customized(model) else model


def _cache_bytes(model: Transformer | ProbedModel) -> int:
    if isinstance(model, ProbedModel):
        return model.bytes_per_token
    options = model.options
    return 4 * len(model.decoder.blocks) * options.num_heads * sum(options.head_widths(options.hidden_dim))


def start_with_cache(
    model: LogitsFunction,
    context: Any,
    prompts: tf.Tensor,
    beam_size: int,
    lengths: tf.Tensor | None = None,
    transposed: dict[int, tf.Tensor] | None = None,
) -> Decoding:
    """Run `model` on the prompts. Each step then runs it on one token for each hypothesis.

    Args:
        context: what the model takes before its ids, such as source ids or audio frames, or None.
        prompts: `(batch, length)` ids, padded on the right if `lengths` gives their lengths.
        transposed: for `StepOps`.
    """
    with Cache(lengths, ops=StepOps(transposed or {})) as first:
        logits = call_on(model, context, prompts)

    def run_step(step: Step, tensors: BeamTensors) -> tuple[tf.Tensor, BeamTensors]:
        # The model gets its context again, but attention has cached it, so a graph drops those ops.
        rows = _rows_of(context, step)
        with BeamCache(first, step, tensors) as cache:
            logits = call_on(model, rows, step.rows.from_places(step.tokens)[:, None])
        return tf.squeeze(logits, 1), cache.tensors()

    logits = logits[:, -1] if lengths is None else tf.gather(logits, lengths - 1, batch_dims=1)
    positions = tf.tile(first.past_positions[:, None], (1, beam_size, 1))
    return logits, BeamTensors(tuple(first.histories), positions, tuple(first.memories)), run_step


def start_without_cache(
    model: LogitsFunction, context: Any, prompts: tf.Tensor, lengths: tf.Tensor | None = None
) -> Decoding:
    """The same for a model without a cache. Each step runs it on every hypothesis's whole sequence."""
    all_lengths = tf.shape(prompts)[1] + tf.zeros_like(prompts[:, 0]) if lengths is None else lengths

    def run_step(step: Step, no_tensors: tuple[()]) -> tuple[tf.Tensor, tuple[()]]:
        rows, lengths = step.rows_of(prompts), step.rows_of(all_lengths)
        width, last = tf.shape(rows)[1], lengths + step.index - 1
        # The new tokens follow each prompt directly. A shorter row repeats its last token to the end, which
        # changes no earlier logits.
        columns = tf.minimum(tf.range(tf.reduce_max(last) + 1), last[:, None])
        columns += tf.where(columns < lengths[:, None], 0, width - lengths[:, None])
        ids = tf.gather(tf.concat([rows, step.ids], 1), columns, batch_dims=1)
        return tf.gather(call_on(model, _rows_of(context, step), ids), last, batch_dims=1), no_tensors

    return tf.gather(call_on(model, context, prompts), all_lengths - 1, batch_dims=1), (), run_step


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
