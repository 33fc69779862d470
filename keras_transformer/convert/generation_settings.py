"""What a Hugging Face model's generation_config.json asks for, in our terms."""

from typing import Any

from keras_transformer.convert.hub import Checkpoint, Settings
from keras_transformer.options.search import SearchOptions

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


def read_generation(checkpoint: Checkpoint, config: Settings) -> Settings:
    """The settings for decoding, which older models keep in config.json."""
    generation = checkpoint.settings("generation_config.json", optional=True)
    generation = generation if generation.values else config
    for key, values in _NEUTRAL_GENERATION.items():
        generation.expect(key, *values)
    return generation


def search_options(generation: Settings) -> SearchOptions:
    options = {}
    if generation.get("num_beams") is not None:
        options["beam_size"] = generation.integer("num_beams")
    # Hugging Face's `max_length` counts the start token, and a forced end token takes the last place.
    forced_end = int(generation.get("forced_eos_token_id") is not None)
    for key, overhead in (("max_length", 1 + forced_end), ("max_new_tokens", forced_end)):
        if generation.get(key) is not None:
            options["max_output_tokens"] = generation.integer(key, least=overhead + 1) - overhead
    return SearchOptions().replace(**options)


def special_ids(
    config: Settings,
    generation: Settings,
    size: int,
    padding_id: int,
    end_id: int,
    default_start_id: int | None = None,
) -> tuple[int, list[int]]:
    """The start token and the banned ones. The settings must agree on the padding and the end token."""
    for settings in (config, generation):
        settings.expect("pad_token_id", padding_id)
        settings.expect("eos_token_id", end_id, [end_id])
        settings.expect("forced_eos_token_id", end_id, [end_id])
    settings = config if generation.get("decoder_start_token_id") is None else generation
    start_id = settings.integer("decoder_start_token_id", default_start_id, least=0)
    if start_id >= size:
        settings.refuse("decoder_start_token_id", "it is not in the vocabulary")
    return start_id, sorted({padding_id, *_banned_ids(generation, size, end_id)})


def _banned_ids(generation: Settings, size: int, end_id: int) -> list[int]:
    def are_ids(tokens: Any) -> bool:
        return isinstance(tokens, list) and all(type(token) is int and 0 <= token < size for token in tokens)

    words, suppressed = generation.get("bad_words_ids", []), generation.get("suppress_tokens", [])
    if not (isinstance(words, list) and all(are_ids(word) and len(word) == 1 for word in words)):
        generation.refuse("bad_words_ids", "only single tokens of the vocabulary can be banned")
    if not are_ids(suppressed):
        generation.refuse("suppress_tokens", "it must list ids of the vocabulary")
    # Hugging Face does not take the end token for a bad word.
    return [*(token for (token,) in words if token != end_id), *suppressed]
