"""What config.json and generation_config.json ask for, in our terms."""

import logging
from typing import Any

from keras_transformer.convert.hub import Checkpoint, Settings

_ACTIVATIONS = ("swish", "silu", "relu", "gelu", "tanh", "sigmoid")  # Keras has them by the same names.
_FIXED_ARCHITECTURE = {
    "is_encoder_decoder": True,
    "normalize_before": False,
    "normalize_embedding": False,
    "add_final_layer_norm": False,
    "static_position_embeddings": True,
    "quantization_config": None,
    "auto_map": None,
}
_OTHER_DROPOUTS = ("attention_dropout", "activation_dropout", "encoder_layerdrop", "decoder_layerdrop")
# Settings that change which token is chosen, each with the values at which it does nothing.
_NEUTRAL_GENERATION: dict[str, tuple[Any, ...]] = {
    "begin_suppress_tokens": (None, []),
    "constraints": (None, []),
    "do_sample": (False,),
    "dola_layers": (None,),
    "encoder_no_repeat_ngram_size": (0,),
    "encoder_repetition_penalty": (1.0,),
    "exponential_decay_length_penalty": (None,),
    "force_words_ids": (None, []),
    "forced_bos_token_id": (None,),
    "forced_decoder_ids": (None, []),
    "guidance_scale": (1.0,),
    "min_length": (0, 1),
    "min_new_tokens": (0,),
    "no_repeat_ngram_size": (0,),
    "num_beam_groups": (1,),
    "penalty_alpha": (0.0,),
    "repetition_penalty": (1.0,),
    "sequence_bias": (None, []),
    "stop_strings": (None, []),
    "watermarking_config": (None,),
}

logger = logging.getLogger(__name__)


def read_architecture(config: Settings) -> dict[str, Any]:
    """The arguments of `Transformer`, but for those that only the weights tell."""
    if config.get("model_type") != "marian":
        config.refuse("model_type", 'only "marian" is supported')
    for key, value in _FIXED_ARCHITECTURE.items():
        config.expect(key, value)
    if config.get("scale_embedding") is not True:
        config.refuse("scale_embedding", "only true is supported")
    activation = config.get("activation_function", "gelu")
    if activation not in _ACTIVATIONS:
        config.refuse("activation_function", f"the supported ones are {', '.join(_ACTIVATIONS)}")
    dropout = config.get("dropout", 0.1)
    if not (isinstance(dropout, int | float) and 0 <= dropout < 1):
        config.refuse("dropout", "it must be at least 0 and below 1")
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
        "dropout": dropout,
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


def read_generation(checkpoint: Checkpoint, config: Settings) -> Settings:
    """The settings for decoding, which older models keep in config.json."""
    generation = checkpoint.settings("generation_config.json", optional=True)
    generation = generation if generation.values else config
    for key, values in _NEUTRAL_GENERATION.items():
        generation.expect(key, *values)
    return generation


def search_options(generation: Settings) -> dict[str, int]:
    options = {}
    if generation.get("num_beams") is not None:
        options["beam_size"] = generation.integer("num_beams")
    # Hugging Face's `max_length` counts the start token, and a forced end token takes the last place.
    forced_end = int(generation.get("forced_eos_token_id") is not None)
    for key, overhead in (("max_length", 1 + forced_end), ("max_new_tokens", forced_end)):
        if generation.get(key) is not None:
            options["max_output_tokens"] = generation.integer(key, least=overhead + 1) - overhead
    return options
