"""`generate` under JAX and PyTorch, where Python keeps the beams and the backend runs only the model."""

import itertools
import random
from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from keras_transformer.engines.probing import LogitsFunction
from keras_transformer.errors import require_positive
from keras_transformer.generation.arguments import (
    conditions,
    context_as_tensors,
    require_all,
    require_in_vocabulary,
    require_lists_of_ids,
)
from keras_transformer.generation.fixed_steps import SteppedModel, refuse_nan
from keras_transformer.options.search import GenerationOptions, seed_of_row
from keras_transformer.search.python_beam import Beam, likeliest_tokens
from keras_transformer.search.scoring import NO_TOKEN, Bounds


def continue_prompts(
    model: LogitsFunction,
    prompts: Any,
    max_new_tokens: Any,
    context: Any,
    end_id: int | None,
    banned_ids: tuple[int, ...],
    options: Mapping[str, Any],
) -> Any:
    """The arguments and the result are those of `generate`."""
    settings = GenerationOptions(beam_size=1).replace(**options)
    require_positive(max_new_tokens=max_new_tokens)
    if len(prompts) == 0:
        return []
    prompts = ops.convert_to_numpy(prompts) if ops.is_tensor(prompts) else prompts
    require_lists_of_ids(prompts)
    lengths = np.array(list(map(len, prompts)))
    ids = np.array([np.pad(prompt, (0, lengths.max() - len(prompt))) for prompt in prompts])

    context = context_as_tensors(context)
    stepped = SteppedModel.of(model, context)
    require_in_vocabulary("banned_ids", banned_ids, stepped.vocabulary_size)
    require_in_vocabulary("end_id", [end_id or 0], stepped.vocabulary_size)
    require_all(
        conditions(stepped.vocabulary_size, stepped.max_length, context, ids, lengths, max_new_tokens)
    )

    width = settings.beam_size
    bounds = Bounds(max_new_tokens, max_new_tokens, settings.length_penalty, width, np.inf)
    beams = [Beam(bounds, width, NO_TOKEN if end_id is None else end_id, 1) for _ in prompts]
    _search(beams, stepped.start(context, ids, lengths, width), np.array(banned_ids, int), settings)
    return [[token for token in beam.finished[0][1] if token != end_id] for beam in beams]


def _search(beams: list[Beam], steps: Any, banned: np.ndarray, settings: GenerationOptions) -> None:
    """Extend the beams until all are done. Each place of each beam has a row in every step, live or not."""
    width, logits = settings.beam_size, steps.logits
    seed = random.getrandbits(32) if settings.seed is None else int(settings.seed)
    for index in itertools.count():
        live = [number * width + place for number, beam in enumerate(beams) for place in beam.live]
        refuse_nan(logits := logits[live])
        if settings.temperature is None:
            best, tokens = likeliest_tokens(logits, banned, width)
        else:  # A row's draws depend on its seed and on the step alone.
            shares = [1 - random.Random(seed_of_row(seed, row) + 2**32 * index).random() for row in live]
            best, tokens = _drawn_tokens(logits, banned, np.array(shares), settings)
        rows = zip(best.tolist(), tokens.tolist(), strict=True)
        for beam in beams:
            if beam.live:
                beam.extend(beam.likeliest(rows))
        if not any(beam.live for beam in beams):
            return
        branches = [(number, branch) for number, beam in enumerate(beams) for branch in beam.branches]
        parents = [number * width + branch.parent for number, branch in branches]
        logits = steps(np.array([branch.ids[-1] for _, branch in branches]), np.array(parents))


def _drawn_tokens(
    logits: np.ndarray, banned: np.ndarray, shares: np.ndarray, settings: GenerationOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Draw as `search.Sampling` does, from `shares` above 0 and up to 1, in place of `likeliest_tokens`."""
    logits = logits - logits.max(1, keepdims=True)
    log_total = np.log(np.exp(logits).sum(1, keepdims=True))
    logits[:, banned] = -np.inf
    tokens = np.argsort(-logits, 1)[:, : settings.top_k]
    ranked = np.take_along_axis(logits, tokens, 1).astype(np.float64)
    cumulative = np.exp((ranked - ranked[:, :1]) / (settings.temperature or 1)).cumsum(1)

    def reaching(sums: np.ndarray) -> np.ndarray:
        return (cumulative < sums).sum(1, keepdims=True)

    # The nucleus ends with the first token at which the sum reaches its share.
    nucleus = np.take_along_axis(cumulative, reaching((settings.top_p or 1) * cumulative[:, -1:]), 1)
    ranks = reaching(shares[:, None] * nucleus)
    return np.take_along_axis(ranked, ranks, 1) - log_total, np.take_along_axis(tokens, ranks, 1)
