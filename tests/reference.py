"""The Transformer in float64 NumPy, written from the paper: one sentence and one head at a time.

It has no batches, padding, cache or fused operations. `weights` maps a weight's path to its value.
"""

import math

import numpy as np


def weights_of(layer):
    prefix = f"{layer.name}/"
    return {weight.path.split(prefix, 1)[1]: weight.numpy().astype(np.float64) for weight in layer.weights}


def randomize(layer, seed=0, deviation=0.2):
    """Move every weight, so that no bias is 0 and no scale is 1 and a test sees each of them."""
    generator = np.random.default_rng(seed)
    for weight in layer.weights:
        weight.assign(weight.numpy() + generator.normal(0, deviation, weight.shape))
    return layer


def under(weights, name):
    prefix = f"{name}/"
    return {path.removeprefix(prefix): value for path, value in weights.items() if path.startswith(prefix)}


def log_softmax(x):
    x = np.asarray(x, np.float64)
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def attention_weights(queries, keys, allowed=True):
    return np.exp(log_softmax(np.where(allowed, queries @ keys.T / math.sqrt(keys.shape[1]), -np.inf)))


def affine(weights, name, x):
    return x @ weights[f"{name}/kernel"] + weights.get(f"{name}/bias", 0)


def multi_head(weights, num_heads, x, memory, allowed=True, seen=None):
    inputs = {"query": x, "key": memory, "value": memory}
    parts = (np.split(affine(weights, name, value), num_heads, 1) for name, value in inputs.items())
    heads = [(attention_weights(q, k, allowed), v) for q, k, v in zip(*parts, strict=True)]
    if seen is not None:
        seen.append(np.stack([shares for shares, _ in heads]))
    return affine(weights, "output", np.concatenate([shares @ values for shares, values in heads], 1))


def feed_forward(weights, x, activation=lambda x: np.maximum(0, x)):
    return affine(weights, "contract", activation(affine(weights, "expand", x)))


def layer_norm(weights, x):
    normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return normal * weights["norm/scale"] + weights["norm/offset"]


def positional_encoding(length, width):
    table = np.zeros((length, width))
    for position in range(length):
        for column in range(width):
            wave = math.cos if column % 2 else math.sin
            table[position, column] = wave(position / 10000 ** (2 * (column // 2) / width))
    return table


def embed(table, ids):
    return table[list(ids)] * math.sqrt(table.shape[1]) + positional_encoding(len(ids), table.shape[1])


class Stack:
    """Blocks and stacks. With a memory they are the decoder's, and without one the encoder's.

    `drop` is called wherever section 5.4 puts dropout. `seen` collects the attention weights in order.
    """

    def __init__(self, num_heads, normalize_first=False, drop=lambda x: x):
        self.num_heads, self.normalize_first, self.drop = num_heads, normalize_first, drop
        self.seen = []

    def residual(self, weights, x, sublayer):
        if self.normalize_first:
            return x + self.drop(sublayer(layer_norm(weights, x)))
        return layer_norm(weights, x + self.drop(sublayer(x)))

    def attend(self, weights, x, memory=None, allowed=True):
        def heads(x):
            keys = x if memory is None else memory
            return multi_head(under(weights, "heads"), self.num_heads, x, keys, allowed, self.seen)

        return self.residual(weights, x, heads)

    def block(self, weights, x, memory=None):
        allowed = True if memory is None else np.tri(len(x), dtype=bool)
        x = self.attend(under(weights, "self_attention"), x, allowed=allowed)
        if memory is not None:
            x = self.attend(under(weights, "cross_attention"), x, memory)
        last = under(weights, "feed_forward")
        return self.residual(last, x, lambda x: feed_forward(under(last, "network"), x))

    def stack(self, weights, x, memory=None):
        index = 0
        while block := under(weights, f"block_{index}"):
            x, index = self.block(block, x, memory), index + 1
        return layer_norm(weights, x) if self.normalize_first else x


class Transformer(Stack):
    """Figure 1, with the weights of a Keras model."""

    def __init__(self, model, drop=lambda x: x):
        config = model.get_config()
        super().__init__(config["num_heads"], config["normalize_first"], drop)
        self.weights = weights_of(model)

    def logits(self, source, target):
        weights, shared = self.weights, self.weights["embedding/embeddings"]
        memory = self.stack(under(weights, "encoder"), self.drop(embed(shared, source)))
        inputs = self.drop(embed(weights.get("target_embedding/embeddings", shared), target))
        hidden = self.stack(under(weights, "decoder"), inputs, memory)
        return hidden @ weights.get("output_embeddings", shared).T + weights.get("output_bias", 0)


def smoothed_cross_entropy(logits, labels, smoothing=0.1):
    """One value for each label."""
    size = np.shape(logits)[-1]
    return -(((1 - smoothing) * np.eye(size)[labels] + smoothing / size) * log_softmax(logits)).sum(-1)


def length_penalty(length, alpha):
    return (5 + length) ** alpha / (5 + 1) ** alpha


def beam_search(next_logits, end_id, banned_ids, limit, beam_size, alpha):
    """Every hypothesis that ends, as (score, ids), best first. It never stops early.

    `next_logits` maps a tuple of ids to the logits of the next. With `beam_size=None` it is exhaustive.
    """
    live, finished = [(0.0, ())], []
    for length in range(1, limit + 1):
        candidates = [
            (total + step, (*ids, token))
            for total, ids in live
            for token, step in enumerate(log_softmax(next_logits(ids)))
            if token not in banned_ids
        ]
        live = []
        for total, ids in sorted(candidates, reverse=True)[:beam_size]:
            if ids[-1] == end_id or length == limit:
                finished.append((total / length_penalty(length, alpha), ids))
            else:
                live.append((total, ids))
    return sorted(finished, reverse=True)
