"""SmolLM2, built from the public layers, against `transformers` with the same weights."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytestmark = pytest.mark.pretrained

QUESTIONS = ["What is the capital of France?", "Name three things that a dog needs, and say why."]


def test_logits_and_greedy_answers_equal_those_of_transformers():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "dialogue.py"))
    model, tokenizer = example["load"]()
    theirs = AutoModelForCausalLM.from_pretrained(example["NAME"], dtype=torch.float32).requires_grad_(False)
    their_tokenizer = AutoTokenizer.from_pretrained(example["NAME"])
    answers = example["answer"](model, tokenizer, QUESTIONS, 30)
    assert "Paris" in answers[0]

    for question, answer in zip(QUESTIONS, answers, strict=True):
        turns = [
            {"role": "system", "content": "You are a helpful assistant."},
            {"role": "user", "content": question},
        ]
        batch = their_tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
        ids = example["prompt_ids"](tokenizer, question)
        assert [ids] == batch["input_ids"].tolist()
        assert_allclose(model(np.array([ids])), theirs(**batch).logits, atol=1e-3, rtol=0)
        continued = theirs.generate(**batch, max_new_tokens=30, do_sample=False)[0, len(ids) :]
        assert answer == their_tokenizer.decode(continued, skip_special_tokens=True)
