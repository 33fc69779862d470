"""Making a saved graph quick to load.

A server prepares the graph anew for each signature, in a time that grows with the graph's size. Most of it
goes to TensorFlow's optimiser, which passes over every function several times and gains little here. So
equal ops are merged once, as the export is written, and the large functions are marked to run as they are.

The large functions are those that are never inlined, which `graphs.traced_on_first_call` makes.
"""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf


def slim(meta_graph: Any) -> None:
    """Change a `MetaGraphDef` in place, so that it computes the same with less."""
    functions = {function.signature.name: function for function in meta_graph.graph_def.library.function}
    # The file's own list of ops would not do here, since it lacks those that only loops and branches have.
    ops, registry = {node.op for function in functions.values() for node in function.node_def}, tf.Graph()
    stateful_ops = {op for op in ops if op in functions or registry.op_def_for_type(op).is_stateful}
    large = {name for name, function in functions.items() if "_noinline" in function.attr}
    for function in _with_callees(large, functions):
        _drop_shape_notes(function, stateful_ops)
        _merge_equal_ops(function, stateful_ops)
        _drop_unused_ops(function, stateful_ops)
        _shorten_names(function)
        # The optimiser of the whole graph skips a function with this mark, which tf.data sets on its own.
        function.attr["_tf_data_function"].b = True

    # A call would run the optimiser on its function by itself, unless its configuration forbids that.
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    for node in (node for function in functions.values() for node in function.node_def):
        if node.op.endswith("PartitionedCall") and node.attr["f"].func.name in large:
            node.attr["config_proto"].s = config.SerializeToString()


def _with_callees(names: set[str], functions: dict[str, Any]) -> Iterator[Any]:
    """These functions, and all that they call or have as loops and branches, each once."""
    unseen, waiting = dict(functions), list(names)
    while waiting:
        if (function := unseen.pop(waiting.pop(), None)) is not None:
            values = [value for node in function.node_def for value in node.attr.values()]
            waiting += [callee.name for value in values for callee in (value.func, *value.list.func)]
            yield function


def _drop_shape_notes(function: Any, stateful_ops: set[str]) -> None:
    """Tracing notes the shape of every tensor, which outweighs the ops. Keep what a loader cannot infer."""
    function.arg_attr.clear()  # The function's `_input_shapes` say the same.
    for node in function.node_def:
        if node.op not in stateful_ops and not any(value.HasField("func") for value in node.attr.values()):
            node.attr.pop("_output_shapes", None)
    # These describe what a resource holds. For a table in a loop they are wrong, which stops the optimiser.
    for argument in (*function.signature.input_arg, *function.signature.output_arg):
        argument.ClearField("handle_data")


def _merge_equal_ops(function: Any, stateful_ops: set[str]) -> None:
    """Let all users of equal ops use the first. Tracing makes a new constant for every index and axis."""
    first_of: dict[tuple, str] = {}
    replacements: dict[str, str] = {}
    for node in function.node_def:
        if node.op not in stateful_ops:
            inputs = (_renamed(tensor, replacements) for tensor in node.input)
            attributes = sorted((name, value.SerializeToString()) for name, value in node.attr.items())
            replacements[node.name] = first_of.setdefault(
                (node.op, node.device, *inputs, *attributes), node.name
            )
    _redirect(function, replacements)


def _drop_unused_ops(function: Any, stateful_ops: set[str]) -> None:
    """Keep the ops that have an effect, and those on which they or the function's results depend."""
    inputs_of_unused = {node.name: node.input for node in function.node_def}
    waiting = [*function.ret.values(), *function.control_ret.values()]
    waiting += [node.name for node in function.node_def if node.op in stateful_ops]
    while waiting:
        waiting += inputs_of_unused.pop(_op_name(waiting.pop()), ())
    for index in reversed(range(len(function.node_def))):
        if function.node_def[index].name in inputs_of_unused:
            del function.node_def[index]


def _shorten_names(function: Any) -> None:
    """A name holds the path of its layer, and is copied in every pass. Loops keep theirs, for profiles."""
    named = [*function.signature.input_arg, *(node for node in function.node_def if node.op != "While")]
    short = {item.name: f"n{number}" for number, item in enumerate(named)}
    for item in named:
        item.name = short[item.name]
    _redirect(function, short)
    effects = [short.get(name, name) for name in sorted(function.control_ret.values())]
    function.signature.control_output[:] = effects
    function.control_ret.clear()
    function.control_ret.update(zip(effects, effects, strict=True))


def _redirect(function: Any, names: dict[str, str]) -> None:
    """Make the ops and the results of a function take their inputs from the ops with the new names."""
    for node in function.node_def:
        node.input[:] = [_renamed(tensor, names) for tensor in node.input]
    function.ret.update({output: _renamed(tensor, names) for output, tensor in function.ret.items()})


def _renamed(tensor: str, names: dict[str, str]) -> str:
    name = _op_name(tensor)
    return tensor.replace(name, names.get(name, name), 1)


def _op_name(tensor: str) -> str:
    """A function names a tensor as "op:output:0", and an op that must run first as "^op"."""
    return tensor.removeprefix("^").partition(":")[0]
