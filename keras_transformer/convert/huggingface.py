"""Writing an imported model back, as the files that `transformers` loads. It needs no PyTorch."""

import json
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_transformer.convert.family import Family, HubModel, generation_settings, special_id_settings
from keras_transformer.convert.hub import HubFiles, JsonSettings
from keras_transformer.convert.importing import FAMILIES, convert_pretrained
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, atomic_folder
from keras_transformer.model import Transformer
from keras_transformer.model.copies import logits_differ, plain_model, sample_ids
from keras_transformer.options.model import ModelOptions
from keras_transformer.storage.model_folder import Stored, save_tensors
from keras_transformer.text.tokenizer import Tokenizer

# The tensors hold all that these options mean. Any other must come back from config.json as it is, unless
# it affects only training, so a new option of the model can never be ignored by mistake.
_IN_THE_TENSORS = ("tie_embeddings", "tie_output", "zero_padding_embedding", "zero_init_output", "lora_rank")
_SAMPLE = "A dog runs through the snow. Zwei Männer lesen."


def export_huggingface(stored: Stored, folder: StrPath) -> Path:
    """Write a new folder for `AutoModelForSeq2SeqLM` and `AutoTokenizer`, with any LoRA update merged."""
    tokenizer = stored.tokenizer
    family = _family_of(stored.model, tokenizer)
    model = plain_model(stored.model)
    written = HubModel(_config(family, model, tokenizer), generation_settings(stored.options, tokenizer))
    family.write_model(model, written)
    family.write_tokenizer(tokenizer, written)

    with atomic_folder(folder) as staging:
        save_tensors(staging / "model.safetensors", written.tensors, {"format": "pt"})
        written.tensors.clear()  # The check needs the memory.
        settings = {"config.json": written.config, "generation_config.json": written.generation}
        for name, content in {**settings, **written.tokenizer_files}.items():
            as_bytes = content if isinstance(content, bytes) else json.dumps(content, indent=1).encode()
            (staging / name).write_bytes(as_bytes)
        _check_agreement(staging, model, tokenizer)
    return Path(folder)


def _config(family: Family, model: Transformer, tokenizer: Tokenizer) -> dict[str, Any]:
    # We split the prefix apart from the sentence. `transformers` joins the two first, so it needs a space.
    text = "" if tokenizer.language_tokens else (tokenizer.prefix or "").strip()
    prefix = {"prefix": f"{text} "} if text else {}
    return {
        "architectures": [family.model_class],
        "model_type": family.model_types[0],
        "is_encoder_decoder": True,
        **family.write_architecture(_spelled_out(model.architecture())),
        **special_id_settings(tokenizer),
        **prefix,
    }


def _family_of(model: Transformer, tokenizer: Tokenizer) -> Family:
    """The family whose tokenizer and architecture the model has. A refusal names the nearest family."""
    own = [family for family in FAMILIES if family.has_tokenizer(tokenizer)]
    obstacles = {family: _obstacles(family, model) for family in own or FAMILIES}
    nearest = min(obstacles, key=lambda family: len(obstacles[family]))
    problems = obstacles[nearest] + ([] if own else ["a vocabulary that was not imported"])
    if problems:
        raise InputError(
            f"This model fits no class of `transformers`. Unlike {nearest.name}, which is the nearest, it "
            f"has {', '.join(problems)}. Export it in another format."
        )
    return nearest


def _obstacles(family: Family, model: Transformer) -> list[str]:
    """The model's options that the family's config.json cannot express."""
    ours = _spelled_out(model.architecture())
    config = JsonSettings(Path("config.json"), family.write_architecture(ours))
    theirs = _spelled_out(family.read_architecture(config))
    return [
        f"{name}={value!r}"
        for name, value in model.architecture().items()
        if ours[name] != theirs[name]
        and name not in _IN_THE_TENSORS
        and not ModelOptions.declared()[name].may_change
    ]


def _spelled_out(architecture: dict[str, Any]) -> dict[str, Any]:
    """The options with a value in place of each None that stands for one."""
    options = ModelOptions(**architecture).spelled_out()
    key_dim, value_dim = options.head_widths(options.hidden_dim)
    shared_heads = options.num_key_value_heads or options.num_heads
    return options.values(key_dim=key_dim, value_dim=value_dim, num_key_value_heads=shared_heads)


def _check_agreement(folder: Path, model: Transformer, tokenizer: Tokenizer) -> None:
    """Import the files again, and compare the ids of a sample and the logits."""
    again = convert_pretrained(HubFiles(folder))
    sample, ids = _SAMPLE + "".join(tokenizer.added_characters), sample_ids(model.vocabulary_size)
    with tf.device("CPU:0"):  # As in the check of a SavedModel.
        differs = logits_differ(model((ids, ids)), again.model((ids, ids)), model)
    if differs or again.tokenizer.encode(sample) != tokenizer.encode(sample):
        raise RuntimeError(
            "The Hugging Face files disagree with the Keras model, so they were not published."
        )
