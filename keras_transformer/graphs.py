"""Helpers for TensorFlow's graphs, of any subject: tracing, loops, and the shapes that change in them."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

LoopState = TypeVar("LoopState")
# `run(step, *tensors, **fixed)` gives the result of that call, and may trace the step to get it sooner. The
# keywords are the hashable values that such a trace depends on.
Run = Callable[..., Any]


def growing_shape(tensor: tf.Tensor) -> tf.TensorShape:
    """The shape of a search's tensor, whose batch may shrink and whose axis 2, time or length, may grow."""
    return tf.TensorShape([None if axis in (0, 2) else size for axis, size in enumerate(tensor.shape)])


def growing_specs(tensors: Any) -> Any:
    return tf.nest.map_structure(lambda tensor: tf.TensorSpec(growing_shape(tensor), tensor.dtype), tensors)


def traced_on_first_call(function: Callable[..., Any], inline: bool = True) -> Callable[..., Any]:
    """`function`, which all its calls within traces share, for any batch. Outside them it runs op by op."""
    traced: list[Any] = []

    def call(*arguments: Any) -> Any:
        if tf.executing_eagerly():
            return function(*arguments)
        if not traced:
            specs, attributes = growing_specs(arguments), None if inline else {"_noinline": True}
            traced.append(
                tf.function(
                    lambda *given: function(*given),
                    specs,
                    autograph=False,
                    experimental_attributes=attributes,
                )
            )
        return traced[0](*arguments)

    return call


def after_bytes(texts: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """Each text without its first `counts` bytes."""
    lengths = tf.strings.length(texts)
    return tf.strings.substr(texts, tf.minimum(counts, lengths), lengths)


def open_shapes(tensors: Any) -> Any:
    """For each tensor of a nest, a shape of its rank in which every size may change."""
    return tf.nest.map_structure(lambda tensor: tf.TensorShape([None] * tensor.shape.rank), tensors)


def repeat_while(
    condition: Callable[[LoopState], tf.Tensor], update: Callable[[LoopState], LoopState], state: LoopState
) -> LoopState:
    """A loop in which `update(state)` gives the next state, whose tensors may change their sizes."""
    if tf.executing_eagerly():  # TensorFlow's loop would take the whole state apart in every round.
        while condition(state):
            state = update(state)
        return state
    return tf.while_loop(
        condition, lambda state: (update(state),), (state,), (open_shapes(state),), parallel_iterations=1
    )[0]


def for_each(
    items: tf.Tensor, update: Callable[[tf.Tensor, LoopState], LoopState], state: LoopState
) -> LoopState:
    """A loop over a tensor's first axis, in which `update(item, state)` gives the next state."""
    if tf.executing_eagerly():
        return functools.reduce(lambda state, item: update(item, state), tf.unstack(items), state)
    return tf.while_loop(
        lambda index, _: index < tf.shape(items)[0],
        lambda index, state: (index + 1, update(items[index], state)),
        (0, state),
        parallel_iterations=1,
    )[1]


def values_and_slopes(
    function: Callable[[tuple[tf.Tensor, tf.Tensor]], tf.Tensor], labels: tf.Tensor, inputs: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """`function((label, input))` along the first axis, and its gradient for each input. It is no loop."""

    def of_one(pair: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(pair[1])
            value = function(pair)
        return value, tape.gradient(value, pair[1], unconnected_gradients="zero")

    def of_all() -> tuple[tf.Tensor, tf.Tensor]:
        return tf.vectorized_map(of_one, (labels, tf.stop_gradient(inputs)), fallback_to_while_loop=False)

    # Left to trace by itself, the map would let AutoGraph convert `function`, which a step does not.
    return (
        tf.function(of_all, autograph=False).get_concrete_function()() if tf.executing_eagerly() else of_all()
    )
