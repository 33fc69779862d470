"""The tensors of Hugging Face's `MarianMTModel`, put into a `Transformer`."""

from typing import Any

import numpy as np

from keras_transformer.convert.hub import Checkpoint, Settings
from keras_transformer.convert.tensors import Tensors
from keras_transformer.errors import InputError
from keras_transformer.layers.positions import sinusoids
from keras_transformer.model import Transformer

_NAMES = {
    r"/block_(\d+)/": r".layers.\1.",
    r"self_attention": "self_attn",
    r"cross_attention": "encoder_attn",
    r"/heads/(q|k|v|out)(?:uery|ey|alue|put)": r".\1_proj",
    r"feed_forward/network/expand": "fc1",
    r"feed_forward/network/contract": "fc2",
    r"feed_forward/norm": "final_layer_norm",
    r"/norm": "_layer_norm",
    r"/(kernel|scale)$": ".weight",
    r"/(bias|offset)$": ".bias",
}
_SOURCE, _TARGET, _OUTPUT = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"
_SHARED, _BIAS = "shared.weight", "final_logits_bias"
_POSITIONS = ("encoder.embed_positions.weight", "decoder.embed_positions.weight")


def build_model(checkpoint: Checkpoint, config: Settings, architecture: dict[str, Any]) -> Transformer:
    """Every weight is set and every tensor is used, or the model is refused."""
    tensors = Tensors(checkpoint, prefix="model.")
    shares, ties = (
        config.get("share_encoder_decoder_embeddings", True),
        config.get("tie_word_embeddings", True),
    )
    tensors.fill_tied([*([_SHARED, _SOURCE] if shares else []), _TARGET, *([_OUTPUT] if ties else [])])
    if ties:
        tensors.tie_output(_OUTPUT, _TARGET)
    tensors.unused.pop(_SHARED, None)
    size, hidden_dim = architecture["vocabulary_size"], architecture["hidden_dim"]
    tensors.unused.setdefault(_BIAS, np.zeros((1, size)))

    for name in _POSITIONS:
        if name in tensors.unused and not _is_sinusoidal(tensors.unused.pop(name), hidden_dim):
            raise InputError(f"{name} in {checkpoint.folder} is not Marian's sinusoids, as it must be.")
    source, target, output = (tensors.take(name, (size, hidden_dim)) for name in (_SOURCE, _TARGET, _OUTPUT))
    model = Transformer(
        **architecture,
        tie_embeddings=np.array_equal(source, target) and np.array_equal(target, output),
        # Marian starts from zeros, but training in Hugging Face moves that row, and then uses it as it is.
        zero_padding_embedding=not target[architecture["padding_id"]].any(),
    )
    model.source_embedding.embeddings.assign(source)
    model.target_embedding.embeddings.assign(target)
    model.output_embeddings.assign(output)
    model.output_bias.assign(tensors.take(_BIAS, (1, size))[0])
    tensors.fill_stacks(model, _NAMES)
    return model


def _is_sinusoidal(table: np.ndarray, hidden_dim: int) -> bool:
    """Older files store the positions, which we compute. Whatever their type, they may have been float16."""
    if table.shape[1:] != (hidden_dim,):
        return False
    expected = sinusoids(np.arange(len(table)), hidden_dim, "halves")
    return np.allclose(table.astype(np.float32), expected, rtol=0, atol=5e-4)
