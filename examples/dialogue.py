"""Build SmolLM2-135M-Instruct from the public layers, load its weights from the Hub, and answer a question.

    pip install tokenizers
    python examples/dialogue.py "What is the capital of France?"

The model is by Hugging Face, under the Apache License 2.0.
"""

import json
import sys
from pathlib import Path

import keras
import safetensors.numpy
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from keras_transformer import generate, layers

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def build(config: dict) -> keras.Model:
    embedding = keras.layers.ReversibleEmbedding(
        config["vocab_size"], config["hidden_size"], name="embedding"
    )
    decoder = layers.Decoder(
        config["num_hidden_layers"],
        config["num_attention_heads"],
        config["intermediate_size"],
        num_key_value_heads=config["num_key_value_heads"],
        position_encoding="rotary",
        position_layout="halves",
        rotary_base=config["rope_theta"],
        normalize_first=True,
        normalization="rms",
        normalization_epsilon=config["rms_norm_eps"],
        activation="silu",
        gated=True,
        use_bias=False,
        dropout=0.0,
        name="decoder",
    )
    ids = keras.Input((None,), dtype="int32")
    return keras.Model(ids, embedding(decoder(embedding(ids)), reverse=True))


def load_weights(model: keras.Model, path: str) -> None:
    tensors = safetensors.numpy.load_file(path)
    decoder = model.get_layer("decoder")
    model.get_layer("embedding").embeddings.assign(tensors.pop("model.embed_tokens.weight"))
    named = {"norm": decoder.norm}
    for index, block in enumerate(decoder.blocks):
        attention, network = block.self_attention.sublayer, block.feed_forward.sublayer
        parts = {
            "input_layernorm": block.self_attention.norm,
            "self_attn.q_proj": attention.to_queries,
            "self_attn.k_proj": attention.to_keys,
            "self_attn.v_proj": attention.to_values,
            "self_attn.o_proj": attention.to_outputs,
            "post_attention_layernorm": block.feed_forward.norm,
            "mlp.gate_proj": network.gate,
            "mlp.up_proj": network.expand,
            "mlp.down_proj": network.contract,
        }
        named |= {f"layers.{index}.{name}": layer for name, layer in parts.items()}
    for name, layer in named.items():
        layer.set_weights([tensors.pop(f"model.{name}.weight").T])  # PyTorch keeps matrices transposed.
    assert not tensors, f"Unused weights: {list(tensors)}"


def load() -> tuple[keras.Model, Tokenizer]:
    model = build(json.loads(Path(hf_hub_download(NAME, "config.json")).read_text()))
    load_weights(model, hf_hub_download(NAME, "model.safetensors"))
    return model, Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))


def prompt_ids(tokenizer: Tokenizer, question: str) -> list[int]:
    """The dialogue so far, in the ChatML format that the model was trained on."""
    start, end = (tokenizer.token_to_id(token) for token in ("<|im_start|>", "<|im_end|>"))
    tokenizer.encode_special_tokens = True  # Such a token in the question stays text.

    def encode(text: str) -> list[int]:
        return tokenizer.encode(text).ids

    turns = ("system\nYou are a helpful assistant.", f"user\n{question}")
    ids = [token for turn in turns for token in (start, *encode(turn), end, *encode("\n"))]
    return [*ids, start, *encode("assistant\n")]


def answer(
    model: keras.Model, tokenizer: Tokenizer, questions: list[str], max_new_tokens: int = 60
) -> list[str]:
    prompts = [prompt_ids(tokenizer, question) for question in questions]
    answers = generate(model, prompts, max_new_tokens, end_id=tokenizer.token_to_id("<|im_end|>"))
    return tokenizer.decode_batch(answers)


if __name__ == "__main__":
    print(*answer(*load(), sys.argv[1:] or ["What is the capital of France?"]), sep="\n")
