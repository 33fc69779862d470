"""What Marian's config.json asks for, in our terms."""

import logging
from typing import Any

from keras_transformer.convert.hub import Settings

_ACTIVATIONS = ("swish", "silu", "relu", "gelu", "tanh", "sigmoid")  # Keras has them by the same names.
_FIXED_ARCHITECTURE = {
    "normalize_before": False,
    "normalize_embedding": False,
    "add_final_layer_norm": False,
    "static_position_embeddings": True,
}
_OTHER_DROPOUTS = ("activation_dropout", "encoder_layerdrop", "decoder_layerdrop")

logger = logging.getLogger(__name__)


def read_architecture(config: Settings) -> dict[str, Any]:
    """The arguments of `Transformer`, except those that depend on the weights."""
    for key, value in _FIXED_ARCHITECTURE.items():
        config.expect(key, value)
    if config.get("scale_embedding") is not True:
        config.refuse("scale_embedding", "only true is supported")
    activation = config.get("activation_function", "gelu")
    if activation not in _ACTIVATIONS:
        config.refuse("activation_function", f"the supported ones are {', '.join(_ACTIVATIONS)}")
    for key in filter(config.get, _OTHER_DROPOUTS):
        logger.warning(
            f"{key}={config.get(key)} does not affect translations, and fine-tuning leaves it out."
        )
    return {
        "vocabulary_size": _same_in_decoder(config, "vocab_size", "decoder_vocab_size"),
        "num_layers": config.integer("encoder_layers"),
        "num_decoder_layers": config.integer("decoder_layers"),
        "hidden_dim": config.integer("d_model"),
        "num_heads": _same_in_decoder(config, "encoder_attention_heads", "decoder_attention_heads"),
        "intermediate_dim": _same_in_decoder(config, "encoder_ffn_dim", "decoder_ffn_dim"),
        "dropout": config.rate("dropout", 0.1),
        "attention_dropout": config.rate("attention_dropout", 0.0),
        "activation": activation,
        "output_bias": True,
        "padding_id": config.integer("pad_token_id", least=0),
        "position_layout": "halves",
        "recipe": "fine_tuning",
    }


def _same_in_decoder(config: Settings, encoder_key: str, decoder_key: str) -> int:
    value = config.integer(encoder_key)
    if config.get(decoder_key, value) != value:
        config.refuse(decoder_key, f"it must equal {encoder_key}={value}")
    return value
