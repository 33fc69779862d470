"""Running Keras models with TensorFlow's ops: one `Transformer`, or an ensemble of several."""

import math
from collections.abc import Sequence

import tensorflow as tf

from keras_transformer.engines.beam_cache import BeamCache
from keras_transformer.engines.engine import Decoding, GraphEngine, Start
from keras_transformer.engines.onednn import StepOps
from keras_transformer.engines.output_layer import has_stock_output, output_layer
from keras_transformer.engines.stepping import Model, Stepper, require_cacheable
from keras_transformer.layers.recording import WeightsByLayer, record_attention
from keras_transformer.model import Transformer
from keras_transformer.model.copies import is_customized, sample_ids
from keras_transformer.search.rows import Rows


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
