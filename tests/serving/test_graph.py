"""What the exported graph holds, read from its protocol buffer."""

import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

# Add an op only if the server links it: every kernel of TensorFlow's core, and some of tensorflow-text's.
TEXT_OPS = "NormalizeUTF8 SentencepieceDetokenizeOp SentencepieceOp SentencepieceTokenizeOp"
CORE_OPS = """
    Abs Add AddV2 All AnonymousMutableHashTable Any ArgMax ArgMin AsString Assert AssignVariableOp
    BatchMatMulV2 BatchMatMulV3 BiasAdd Bitcast BitwiseOr BitwiseXor BroadcastTo Cast ConcatV2 Const Cos
    Cumsum DisableCopyOnRead DivNoNan EnsureShape Equal Exp ExpandDims Fill Fingerprint Floor FloorDiv
    FloorMod GatherNd GatherV2 Greater GreaterEqual Identity IdentityN If InvertPermutation Less LessEqual
    Log Log1p LogSoftmax LogicalAnd LogicalNot LogicalOr LookupTableFindV2 LookupTableInsertV2 LowerBound
    MatMul Max Maximum Mean MergeV2Checkpoints Min Minimum Mul Neg NoOp NotEqual OneHot OnesLike Pack Pad
    PadV2 PartitionedCall Placeholder Pow Prod RandomUniformInt Range ReadVariableOp RealDiv ReduceJoin
    RegexReplace Relu Reshape ResourceGather RestoreV2 RightShift Rsqrt SaveV2 SegmentMax SegmentMin
    SegmentSum Select SelectV2 Shape ShardedFilename Sign Sin Size Slice Softmax Split SplitV Square Squeeze
    StatefulPartitionedCall StatelessIf StatelessWhile StaticRegexFullMatch StaticRegexReplace StridedSlice
    StringJoin StringLength StringLower StringSplitV2 StringStrip StringToHashBucketFast StringToNumber
    StringUpper Sub Substr Sum TensorScatterMax TensorScatterUpdate Tile TopKV2 Transpose UnicodeTranscode
    Unique Unpack UnsortedSegmentJoin UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentSum VarHandleOp
    Where While ZerosLike
"""


@pytest.fixture(scope="module")
def meta_graph(export_folder):
    content = (export_folder / "1" / "saved_model.pb").read_bytes()
    (meta_graph,) = saved_model_pb2.SavedModel.FromString(content).meta_graphs
    return meta_graph


@pytest.fixture(scope="module")
def nodes(meta_graph):
    functions = meta_graph.graph_def.library.function
    return [*meta_graph.graph_def.node, *(node for function in functions for node in function.node_def)]


def test_every_op_is_one_that_the_server_links(nodes):
    ops = {node.op for node in nodes}
    assert {"SentencepieceTokenizeOp", "TopKV2"} <= ops  # The walk reaches into functions and loops.
    assert ops - {*TEXT_OPS.split(), *CORE_OPS.split()} == set()


def test_nothing_is_marked_for_xla_or_tied_to_a_gpu(meta_graph, nodes):
    for item in [*nodes, *meta_graph.graph_def.library.function]:
        assert [name for name, value in item.attr.items() if "xla" in name.lower() and value.b] == []
    assert [node.device for node in nodes if "GPU" in node.device.upper()] == []


def test_a_decoding_step_has_no_product_that_onednn_would_take(meta_graph):
    functions = [{node.op for node in item.node_def} for item in meta_graph.graph_def.library.function]
    steps = [
        ops
        for ops in functions
        if {"BatchMatMulV3", "TopKV2"} <= ops and not {"While", "StatelessWhile"} & ops
    ]
    assert steps
    assert [ops & {"MatMul", "BatchMatMulV2"} for ops in steps] == [set()] * len(steps)


def test_no_lane_waits_for_another(nodes):
    lanes = [node for node in nodes if node.op == "While" and "lane" in node.name.rpartition("/")[2]]
    assert len(lanes) == 6  # Two each that search and verify, which the signatures share, and two that score.
    for lane in lanes:  # TensorFlow orders the loops that may write to one resource.
        resources = list(lane.attr["T"].list.type).count(tf.resource.as_datatype_enum)
        assert len(lane.attr["_read_only_resource_inputs"].list.i) == resources
        assert [name for name in lane.input if name.startswith("^") and "lane" in name] == []


def test_the_search_is_held_once_and_two_names_for_a_signature_share_their_tensors(meta_graph, nodes):
    assert sum(node.op == "SentencepieceDetokenizeOp" for node in nodes) == 1
    assert meta_graph.signature_def["translate"] == meta_graph.signature_def["serving_default"]


def test_the_optimiser_is_left_only_thin_callers(meta_graph):
    functions = meta_graph.graph_def.library.function
    left = {node.op for item in functions if "_tf_data_function" not in item.attr for node in item.node_def}
    assert "StatefulPartitionedCall" in left and not left & {"While", "StatelessWhile", "If", "MatMul"}


def test_no_custom_gradient_is_left_to_warn_about(nodes):
    assert [node.name for node in nodes if "_gradient_op_type" in node.attr] == []


def test_the_only_assertions_are_on_the_number_of_rows_of_two_inputs(nodes):
    # Each has a fixed message, and no user's text.
    assert [len(node.attr["T"].list.type) for node in nodes if node.op == "Assert"] == [1, 1]


def test_the_tokenizer_is_always_called_with_the_same_flags(meta_graph):
    flags = set()
    for function in meta_graph.graph_def.library.function:
        by_name = {node.name: node for node in function.node_def}
        for node in function.node_def:
            if node.op in ("SentencepieceTokenizeOp", "SentencepieceDetokenizeOp"):
                inputs = [by_name.get(name.split(":")[0]) for name in node.input if name[0] != "^"]
                flags.add(tuple(flag.attr["value"].tensor.bool_val[0] for flag in inputs[-3:]))
    assert flags == {(False, False, False)}  # add_bos, add_eos and reverse.


def test_the_signatures_have_their_documented_names_types_and_shapes(meta_graph):
    def described(tensors):
        return {
            name: (tf.as_dtype(info.dtype).name, tf.TensorShape(info.tensor_shape).as_list())
            for name, info in tensors.items()
        }

    strings, floats, flags = ("string", [None]), ("float32", [None]), ("bool", [None])
    faults = {"truncated": flags, "untranslated": flags}
    translate = ({"text": strings}, {"translation": strings, "score": floats, **faults})
    n_best = {"translations": ("string", [None, 4]), "scores": ("float32", [None, 4]), **faults}
    scores = {"log_probability": floats, "token_count": ("int32", [None]), "truncated": flags}
    assert meta_graph.meta_info_def.tags == ["serve"]
    assert {
        name: (described(signature.inputs), described(signature.outputs))
        for name, signature in meta_graph.signature_def.items()
        if not name.startswith("__")
    } == {
        "serving_default": translate,
        "translate": translate,
        "translate_nbest": ({"text": strings}, n_best),
        "translate_with_options": ({"text": strings, "options": strings}, {**translate[1], "error": strings}),
        "score": ({"source": strings, "target": strings}, scores),
    }
