"""Rounding the weight matrices of a converted LiteRT model to int8, with one scale for each row.

The converter's own quantisation gives an embedding table a single scale, and also rounds the tables of
positions. Doing it here avoids both, and one slow conversion serves the float32 check too.
"""

import copy
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_OPS, _TYPES = schema.BuiltinOperator, schema.TensorType
_PER_ROW_PRODUCT_VERSION = 12  # Of FULLY_CONNECTED.
_PER_ROW_PRODUCT_RUNTIME = (2, 17, 0)  # The first TensorFlow Lite that has that version.


def quantized(content: bytes, vocabulary_size: int) -> bytes:
    """LiteRT then rounds each row of a product's other factor as it runs, and multiplies integers."""
    model = schema.ModelT.InitFromPackedBuf(content)
    rounding = _Rounding(model)
    for graph in model.subgraphs:
        graph.operators = [
            each
            for operator in graph.operators
            for each in rounding.rewrite(graph, operator, vocabulary_size)
        ]
    rounding.drop_floats()
    _require_runtime(model, _PER_ROW_PRODUCT_RUNTIME)
    builder = flatbuffers.Builder(len(content) // 3)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _require_runtime(model: Any, version: tuple[int, ...]) -> None:
    """Raise the `min_runtime_version` that the converter stated for the float32 ops."""
    (buffer,) = (model.buffers[each.buffer] for each in model.metadata if each.name == b"min_runtime_version")
    stated = tuple(map(int, buffer.data.tobytes().rstrip(b"\0").split(b".")))
    text = ".".join(map(str, max(stated, version))).encode()
    buffer.data = np.frombuffer(text.ljust(len(buffer.data), b"\0"), np.uint8)


class _Rounding:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._rounded: dict[int, tuple[int, np.ndarray]] = {}  # For a float buffer, its new one and scales.

    def rewrite(self, graph: Any, operator: Any, vocabulary_size: int) -> list[Any]:
        """The operators that take this one's place."""
        code = self._model.operatorCodes[operator.opcodeIndex]
        inputs = operator.inputs = list(operator.inputs)
        if code.builtinCode == _OPS.FULLY_CONNECTED and self._is_matrix(graph.tensors[inputs[1]]):
            inputs[1], scales = self._round(graph, inputs[1])
            parameters = graph.tensors[inputs[1]].quantization = schema.QuantizationParametersT()
            parameters.scale, parameters.zeroPoint = scales, np.zeros(len(scales), np.int64)
            operator.builtinOptions.asymmetricQuantizeInputs = True
            code.version = _PER_ROW_PRODUCT_VERSION
        elif code.builtinCode == _OPS.GATHER and self._is_matrix(table := graph.tensors[inputs[0]]):
            is_embedding = table.shape[0] == vocabulary_size and operator.builtinOptions.axis == 0
            if is_embedding:
                return self._look_up(graph, operator)
        return [operator]

    def drop_floats(self) -> None:
        """Empty the matrices that nothing reads any more."""
        graphs = self._model.subgraphs
        read = {
            g.tensors[index].buffer for g in graphs for op in g.operators for index in op.inputs if index >= 0
        }
        for buffer in self._rounded.keys() - read:
            self._model.buffers[buffer].data = None
        for tensor in (tensor for graph in graphs for tensor in graph.tensors):
            if tensor.buffer in self._rounded.keys() - read:
                tensor.shape, tensor.buffer = [0], 0

    def _look_up(self, graph: Any, gather: Any) -> list[Any]:
        """Gather the int8 rows and their scales, and multiply them."""
        (table, ids), (result,) = gather.inputs, gather.outputs
        table, scales = self._round(graph, table)
        column = _add(graph, table, type=_TYPES.FLOAT32, shape=[len(scales), 1], buffer=self._store(scales))
        narrow = {
            name: [*getattr(graph.tensors[result], name)[:-1], 1] for name in ("shape", "shapeSignature")
        }
        integers, floats = _add(graph, result, type=_TYPES.INT8), _add(graph, result)
        factors = _add(graph, result, **narrow)
        return [
            _changed(gather, inputs=[table, ids], outputs=[integers]),
            _changed(gather, inputs=[column, ids], outputs=[factors]),
            self._operator(_OPS.CAST, [integers], floats),
            _changed(
                self._operator(_OPS.MUL, [floats, factors], result),
                builtinOptionsType=schema.BuiltinOptions.MulOptions,
                builtinOptions=schema.MulOptionsT(),
            ),
        ]

    def _is_matrix(self, tensor: Any) -> bool:
        is_constant = self._model.buffers[tensor.buffer].data is not None
        return is_constant and tensor.type == _TYPES.FLOAT32 and len(tensor.shape) == 2

    def _round(self, graph: Any, index: int) -> tuple[int, np.ndarray]:
        """A new int8 tensor for a matrix, and its scales. Tied matrices keep sharing their buffer."""
        tensor = graph.tensors[index]
        if tensor.buffer not in self._rounded:
            matrix = self._model.buffers[tensor.buffer].data.view(np.float32).reshape(tensor.shape)
            scales = np.maximum(np.abs(matrix).max(1) / 127, 1e-20)
            integers = np.rint(matrix / scales[:, None]).astype(np.int8)
            self._rounded[tensor.buffer] = self._store(integers), scales
        buffer, scales = self._rounded[tensor.buffer]
        return _add(graph, index, type=_TYPES.INT8, buffer=buffer), scales

    def _store(self, array: np.ndarray) -> int:
        self._model.buffers.append(_changed(schema.BufferT(), data=array.reshape(-1).view(np.uint8)))
        return len(self._model.buffers) - 1

    def _operator(self, code: int, inputs: list[int], output: int) -> Any:
        codes = self._model.operatorCodes
        codes.append(_changed(schema.OperatorCodeT(), builtinCode=code, deprecatedBuiltinCode=code))
        return _changed(schema.OperatorT(), opcodeIndex=len(codes) - 1, inputs=inputs, outputs=[output])


def _add(graph: Any, like: int, **changes: Any) -> int:
    """Add a tensor that is like another but for `changes`, and give its index."""
    graph.tensors.append(_changed(graph.tensors[like], name=f"int8_{len(graph.tensors)}", **changes))
    return len(graph.tensors) - 1


def _changed(original: Any, **changes: Any) -> Any:
    changed = copy.copy(original)
    vars(changed).update(changes)
    return changed
