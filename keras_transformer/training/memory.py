"""An estimate of the memory that a run needs, and the accumulation that makes it fit.

The factors were fitted to the peaks of runs on a CPU, which the manual's page on training lists.
"""

import contextlib
import logging
import math
from collections.abc import Iterator

import tensorflow as tf

from keras_transformer.data.layout import Layout
from keras_transformer.errors import InputError
from keras_transformer.machine import GIB, Machine
from keras_transformer.model import Transformer

_RUNTIME_BYTES = 3 * GIB // 2  # TensorFlow, the compiler and the corpus.
_COPIES_OF_TRAINED = 8  # Gradients and the optimizer's moments, also as a checkpoint holds them to write.
_COPIES_OF_WEIGHTS = 2
_USABLE_SHARE = 0.8  # The rest is for other programs, and for the estimate's error.

logger = logging.getLogger(__name__)


def needed_bytes(model: Transformer, layout: Layout, parts: int) -> int:
    """The peak of one replica that works through each batch in `parts`. 16-bit types count as float32."""
    trained = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    weights = _COPIES_OF_WEIGHTS * model.count_params() + _COPIES_OF_TRAINED * trained
    shapes = zip(layout.rows_per_batch, layout.widths, strict=True)
    activations = max(math.ceil(rows / parts) * _numbers_in_a_row(model, *widths) for rows, widths in shapes)
    return _RUNTIME_BYTES + 4 * (weights + activations)


def accumulation_steps(model: Transformer, layout: Layout, machine: Machine, given: int | None) -> int:
    """The fewest parts in which a batch fits. A `given` number stays, with a warning if it is too low."""
    most = max(layout.rows_per_batch)
    usable = _USABLE_SHARE * machine.device_memory
    parts = next((parts for parts in range(1, most) if needed_bytes(model, layout, parts) <= usable), most)
    need = needed_bytes(model, layout, given or parts)
    if need <= machine.device_memory:
        return given or parts

    device = "GPU" if machine.gpus else "machine"
    problem = (
        f"This run needs about {need / GIB:.1f} GiB of memory, "
        f"but the {device} has {machine.device_memory / GIB:.1f} GiB."
    )
    if needed_bytes(model, layout, parts) <= machine.device_memory:
        remedy = f"Give --accumulation-steps {parts}."
    else:
        remedy = (
            "Working through one row at a time is not enough. Lower --max-length, --vocabulary-size or "
            "the model's size (--preset), or fine-tune with --lora-rank."
        )
    if not given:
        raise InputError(f"{problem} {remedy} To try all the same, give --accumulation-steps {most}.")
    logger.warning(f"WARNING: {problem} {remedy}")
    return given


@contextlib.contextmanager
def explaining_exhaustion() -> Iterator[None]:
    """A GPU reports that it is full. On a CPU, the system usually kills the process instead."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise InputError(
            "The device ran out of memory. Run the same command with more --accumulation-steps, which "
            "does not change the size of an update."
        ) from error


def _numbers_in_a_row(model: Transformer, source: int, target: int) -> int:
    """What the forward pass keeps for the backward pass, in a row of these widths."""
    options = model.options

    def attention(queries: int, keys: int) -> int:
        heads = options.num_heads * (options.key_dim or options.hidden_dim // options.num_heads)
        return (
            queries * (3 * options.hidden_dim + 2 * heads + 2 * options.num_heads * keys) + keys * 2 * heads
        )

    feed_forward = 3 * options.hidden_dim + (4 if options.gated else 2) * options.intermediate_dim
    encoder_block = attention(source, source) + source * feed_forward
    decoder_block = attention(target, target) + attention(target, source) + target * feed_forward
    decoder_layers = options.num_decoder_layers or options.num_layers
    logits = 3 * target * model.vocabulary_size
    return options.num_layers * encoder_block + decoder_layers * decoder_block + logits
