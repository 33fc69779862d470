"""Reading the pairs back out of a dataset's batches."""

import numpy as np
import tensorflow as tf


def read_pairs(batches, tokenizer):
    """The pairs in some batches, in order, with a check of how each is laid out."""
    pairs = []
    for batch in batches:
        (source, target, *segments), labels, weights = tf.nest.map_structure(np.asarray, batch)
        source_segments, target_segments = segments or (np.sign(source), np.sign(target))
        assert np.array_equal(source > 0, source_segments > 0)
        assert all(np.array_equal(values > 0, weights) for values in (target, labels, target_segments))
        for row in range(len(labels)):
            for segment in range(1, source_segments[row].max() + 1):
                *source_ids, source_end = source[row, source_segments[row] == segment].tolist()
                *target_ids, target_end = labels[row, target_segments[row] == segment].tolist()
                assert source_end == target_end == tokenizer.end_id
                assert target[row, target_segments[row] == segment].tolist() == [
                    tokenizer.start_id,
                    *target_ids,
                ]
                pairs += [source_ids, target_ids]
    texts = tokenizer.decode(pairs)
    return list(zip(texts[::2], texts[1::2], strict=True))
