"""Equivalent ops for a decoding step, chosen so that TensorFlow does not hand them to oneDNN.

On many processors it does that by default, and oneDNN then generates code for every new shape. The
shapes in a beam search change at every step, which would make it several times slower.
"""

import tensorflow as tf

from keras_transformer.layers.ops import Ops
from keras_transformer.search.rows import Rows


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
