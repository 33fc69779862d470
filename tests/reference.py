"""The Transformer in float64 NumPy, written from the papers: one sentence and one head at a time.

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


def attention_weights(queries, keys, allowed=True, bias=0):
    scores = queries @ keys.T / math.sqrt(keys.shape[1]) + bias
    return np.exp(log_softmax(np.where(allowed, scores, -np.inf)))


def affine(weights, name, x):
    return x @ weights[f"{name}/kernel"] + weights.get(f"{name}/bias", 0)


def rotated(x, base=10000, layout="interleaved"):
    """Each pair of columns is a complex number, which position p multiplies by exp(i p θ)."""
    half = x.shape[1] // 2
    real, imaginary = (
        (slice(0, half), slice(half, None)) if layout == "halves" else (slice(0, None, 2), slice(1, None, 2))
    )
    turned = (x[:, real] + 1j * x[:, imaginary]) * np.exp(
        1j * np.outer(range(len(x)), base ** (-np.arange(half) / half))
    )
    result = np.zeros(x.shape)
    result[:, real], result[:, imaginary] = turned.real, turned.imag
    return result


def relative_bucket(query, key, causal, buckets=32, max_distance=128):
    """T5's bucket, in exact integer arithmetic."""
    count = buckets if causal else buckets // 2
    gap, exact = max(query - key, 0) if causal else abs(query - key), count // 2
    wide = count - exact
    if gap >= exact:
        gap = exact + max(k for k in range(wide) if max_distance**k * exact**wide <= gap**wide * exact**k)
    return gap + (count if key > query and not causal else 0)


def relative_bias(table, length, causal, max_distance=128):
    """`(heads, length, length)`."""
    places = range(length)
    buckets = [[relative_bucket(q, k, causal, len(table), max_distance) for k in places] for q in places]
    return table[buckets].transpose(2, 0, 1)


def multi_head(weights, num_heads, x, memory, allowed=True, seen=None, turn=lambda x: x, bias=None):
    queries, keys, values = (
        affine(weights, "query", x),
        affine(weights, "key", memory),
        affine(weights, "value", memory),
    )
    shared = keys.shape[1] * num_heads // queries.shape[1]
    queries, keys, values = (
        np.split(queries, num_heads, 1),
        np.split(keys, shared, 1),
        np.split(values, shared, 1),
    )
    heads = []
    for head, q in enumerate(queries):
        group = head * shared // num_heads
        shares = attention_weights(turn(q), turn(keys[group]), allowed, 0 if bias is None else bias[head])
        heads.append((shares, values[group]))
    if seen is not None:
        seen.append(np.stack([shares for shares, _ in heads]))
    return affine(weights, "output", np.concatenate([shares @ values for shares, values in heads], 1))


ACTIVATIONS = {
    "relu": lambda x: np.maximum(0, x),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}


def feed_forward(weights, x, activation=ACTIVATIONS["relu"], gated=False):
    inner = affine(weights, "expand", x)
    return affine(
        weights, "contract", activation(affine(weights, "gate", x)) * inner if gated else activation(inner)
    )


def layer_norm(weights, x, kind="layer", epsilon=1e-5):
    if kind == "rms":
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + epsilon) * weights["norm/scale"]
    normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
    return normal * weights["norm/scale"] + weights["norm/offset"]


def positional_encoding(length, width):
    table = np.zeros((length, width))
    for position in range(length):
        for column in range(width):
            wave = math.cos if column % 2 else math.sin
            table[position, column] = wave(position / 10000 ** (2 * (column // 2) / width))
    return table


def add_positions(x, encoding="sinusoidal", layout="interleaved", learned=None):
    if encoding != "sinusoidal":
        return x + learned[: len(x)] if encoding == "learned" else x
    table = positional_encoding(*x.shape)
    return x + (np.hstack([table[:, 0::2], table[:, 1::2]]) if layout == "halves" else table)


def embed(table, ids, *positions):
    return add_positions(table[list(ids)] * math.sqrt(table.shape[1]), *positions)


class Stack:
    """Blocks and stacks. With a memory or `causal` they are the decoder's, and otherwise the encoder's.

    `drop` is called wherever section 5.4 puts dropout. `seen` collects the attention weights in order.
    """

    def __init__(self, num_heads, normalize_first=False, drop=lambda x: x, **options):
        self.num_heads, self.normalize_first, self.drop = num_heads, normalize_first, drop
        self.option = options.get
        self.encoding, self.layout = self.option("position_encoding"), self.option("position_layout")
        self.seen = []

    def norm(self, weights, x):
        return layer_norm(
            weights, x, self.option("normalization"), self.option("normalization_epsilon", 1e-5)
        )

    def residual(self, weights, x, sublayer):
        if self.normalize_first:
            return x + self.drop(sublayer(self.norm(weights, x)))
        return self.norm(weights, x + self.drop(sublayer(x)))

    def attend(self, weights, x, memory=None, allowed=True, bias=None):
        def turn(x):
            is_rotary = self.encoding == "rotary" and memory is None
            return rotated(x, self.option("rotary_base", 10000), self.layout) if is_rotary else x

        def heads(x):
            keys = x if memory is None else memory
            return multi_head(
                under(weights, "heads"), self.num_heads, x, keys, allowed, self.seen, turn, bias
            )

        return self.residual(weights, x, heads)

    def block(self, weights, x, memory=None, causal=False, table=None):
        causal = causal or memory is not None
        table = weights.get("self_attention/heads/relative_bias/embeddings", table)
        bias = None
        if self.encoding == "relative":
            bias = relative_bias(table, len(x), causal, self.option("relative_max_distance", 128))
        allowed = np.tri(len(x), dtype=bool) if causal else True
        x = self.attend(under(weights, "self_attention"), x, allowed=allowed, bias=bias)
        if memory is not None:
            x = self.attend(under(weights, "cross_attention"), x, memory)
        last, kind = (
            under(weights, "feed_forward"),
            (ACTIVATIONS[self.option("activation", "relu")], self.option("gated")),
        )
        return self.residual(last, x, lambda x: feed_forward(under(last, "network"), x, *kind))

    def blocks(self, weights, x, memory=None, causal=False):
        index = 0
        while block := under(weights, f"block_{index}"):
            x, index = (
                self.block(block, x, memory, causal, weights.get("relative_bias/embeddings")),
                index + 1,
            )
        return self.norm(weights, x) if self.normalize_first else x

    def stack(self, weights, x, memory=None, causal=False):
        x = add_positions(x, self.encoding, self.layout, weights.get("positions/embeddings"))
        return self.blocks(weights, x, memory, causal)


class Transformer(Stack):
    """Figure 1, with the weights of a Keras model."""

    def __init__(self, model, drop=lambda x: x):
        super().__init__(**model.get_config(), drop=drop)
        self.weights = weights_of(model)

    def logits(self, source, target):
        weights, shared = self.weights, self.weights["embedding/embeddings"]

        def inputs(table, ids, side):
            learned = weights.get(f"{side}_positions/embeddings")
            return self.drop(embed(table, ids, self.encoding, self.layout, learned))

        memory = self.blocks(under(weights, "encoder"), inputs(shared, source, "source"))
        table = weights.get("target_embedding/embeddings", shared)
        hidden = inputs(table, target, "target")
        hidden = self.blocks(under(weights, "decoder"), hidden, memory)
        return hidden @ weights.get("output_embeddings", table).T + weights.get("output_bias", 0)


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
