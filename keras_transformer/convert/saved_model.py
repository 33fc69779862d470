"""Writing a model as a numbered SavedModel that stock TF Serving can run, and checking it."""

import contextlib
import functools
import gc
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from keras_transformer.convert.slimming import slim
from keras_transformer.engines.keras_engine import KerasEngine
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, plain_name, publish, staging_folder
from keras_transformer.graphs import traced_on_first_call
from keras_transformer.machine import SMALL_MACHINE, Machine
from keras_transformer.model import Transformer
from keras_transformer.model.copies import plain_model, weights_of
from keras_transformer.protection.glossary import Glossary, RowTerms
from keras_transformer.search import Rule, Strategy
from keras_transformer.storage.exports import (
    EXTRA,
    describe_export,
    is_version,
    tracked_name,
    versions,
    writing_to,
)
from keras_transformer.storage.model_folder import Stored
from keras_transformer.text.sentences import Translations
from keras_transformer.text.tokenizer import as_strings
from keras_transformer.translation.allowance import RowAllowance
from keras_transformer.translation.pipeline import Pipeline
from keras_transformer.translation.requests import read_requests
from keras_transformer.translation.row_options import RowOptions
from keras_transformer.translation.running import Runner
from keras_transformer.translation.scoring import score_pairs
from keras_transformer.translation.searching import TextModel

Outputs = dict[str, tf.Tensor]
_GRAPH_FILE, _INIT_OP = "saved_model.pb", "__saved_model_init_op"


class Service:
    """What an export computes. It has a method for each signature, from `(batch,)` strings to the outputs."""

    def __init__(
        self,
        stored: Stored,
        rules: Sequence[Rule] = (),
        strategy: Strategy | None = None,
        machine: Machine = SMALL_MACHINE,
    ) -> None:
        options, engine = stored.options.in_effect(), KerasEngine(stored.models)
        self._options, self._runner = options, Runner(engine, machine)
        self._model = TextModel(
            engine,
            stored.tokenizer,
            machine,
            rules,
            strategy,
            options.shortlist,
            options.max_row_tokens,
        )
        self._glossary = Glossary.of(options.glossary or {})
        # The signatures are thin callers of these functions, so the graph holds the search only once.
        self._translate = traced_on_first_call(self._run_pipeline, inline=False)
        self._read_requests = traced_on_first_call(lambda texts: read_requests(texts, options), inline=False)
        score = functools.partial(score_pairs, self._model, runner=self._runner)
        self._score = traced_on_first_call(score, inline=False)

    def translate(self, text: tf.Tensor) -> Outputs:
        return _best(self._translate(text, self._defaults(text), RowTerms.none(), tf.constant(1)))

    def translate_nbest(self, text: tf.Tensor) -> Outputs:
        n = self._options.beam_size
        found = self._translate(text, self._defaults(text), RowTerms.none(), tf.constant(n))
        texts, scores = (tf.ensure_shape(field, (None, n)) for field in (found.texts, found.scores))
        return {"translations": texts, "scores": scores, **_flags(found)}

    def translate_with_options(self, text: tf.Tensor, options: tf.Tensor) -> Outputs:
        """A row whose options are wrong gets an `error`, and is not translated."""
        rows, terms, errors = self._read_requests(options)
        found = self._translate(tf.where(tf.equal(errors, ""), text, ""), rows, terms, tf.constant(1))
        return {**_best(found), "error": errors}

    def score(self, source: tf.Tensor, target: tf.Tensor) -> Outputs:
        return self._score(source, target, self._defaults(source))._asdict()

    def _run_pipeline(
        self, texts: tf.Tensor, rows: RowOptions, terms: RowTerms, n: tf.Tensor
    ) -> Translations:
        glossary = self._glossary.with_row_terms(terms)
        allowance = RowAllowance(self._options.max_row_tokens)
        return Pipeline(self._model, self._runner, self._options, glossary, n, allowance=allowance)(
            texts, rows
        )

    def _defaults(self, texts: tf.Tensor) -> RowOptions:
        return RowOptions.shared(self._options, tf.size(texts))


def _best(found: Translations) -> Outputs:
    return {"translation": found.texts[:, 0], "score": found.scores[:, 0], **_flags(found)}


def _flags(found: Translations) -> Outputs:
    return {"truncated": found.truncated, "untranslated": found.untranslated}


class Signature(NamedTuple):
    """Inputs are `(batch,)` strings. Every output has the batch first, as the server's batching demands."""

    inputs: tuple[str, ...]
    answer: Callable[..., Outputs]  # From a `Service` and the inputs.

    def __call__(self, service: Service, *columns: tf.Tensor) -> Outputs:
        checks = []
        if len(columns) == 2:
            # This cannot fail other clients' rows: the server never batches such a request with others.
            message = tf.constant("`{}` and `{}` must have the same number of rows.".format(*self.inputs))
            checks.append(tf.raw_ops.Assert(condition=tf.equal(*map(tf.size, columns)), data=[message]))
        with tf.control_dependencies(checks):
            # The parser of REST requests does not check shapes, hence the flattening.
            flat = [tf.reshape(column, (-1,)) for column in columns]
        return self.answer(service, *flat)


_TRANSLATE = Signature(("text",), Service.translate)
# The export, its check and its warm-up all read this table.
SIGNATURES = {
    "serving_default": _TRANSLATE,
    "translate": _TRANSLATE,
    "translate_nbest": Signature(("text",), Service.translate_nbest),
    "translate_with_options": Signature(("text", "options"), Service.translate_with_options),
    "score": Signature(("source", "target"), Service.score),
}
# Rows for each input. Rounding can tip a near tie in a search either way, so the check has a second set.
_TEXTS = (
    ("A dog runs.", "", "Two <b>men</b> talk. 两个人。"),
    ("Two cats sleep.", " ", "Un <b>café</b> noir. 一只狗。"),
)
_OPTIONS = ('{"prefix": "Ei", "beam_size": 1}', '{"beam_size": 0}', "")
SAMPLES = [{"text": texts, "options": _OPTIONS, "source": texts, "target": texts[::-1]} for texts in _TEXTS]


class _Method(tf.Module):
    """A function that keeps what it uses alive. A loaded `tf.function` does not, so in
    `tf.saved_model.load(path).translate(texts)` the weights could be collected before the call."""

    def __init__(self, function: Any, *used: Any) -> None:
        super().__init__()
        self.__call__ = function
        self.used = used


class ServedModel(tf.Module):
    """It has a method for each signature."""

    def __init__(self, stored: Stored, service: Service) -> None:
        super().__init__()
        # The server's loader cannot find the variables of a tracked Keras model, so only they are tracked.
        self.weights = {tracked_name(name): weight.value for name, weight in stored.named_weights().items()}
        self.resources = stored.tokenizer.graph_resources()

        @functools.cache
        def method(signature: Signature) -> _Method:
            # `tf.function` takes the names by which a loaded method accepts keywords from this signature.
            def function(*columns: tf.Tensor, **named: tf.Tensor) -> Outputs:
                return signature(
                    service, *columns, *(named[name] for name in signature.inputs[len(columns) :])
                )

            names = [
                inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in signature.inputs
            ]
            function.__signature__ = inspect.Signature(names)  # type: ignore[attr-defined]
            specs = [tf.TensorSpec((None,), tf.string, name) for name in signature.inputs]
            return _Method(tf.function(function, specs, autograph=False), self.weights, self.resources)

        for name, signature in SIGNATURES.items():
            setattr(self, name, method(signature))

    def signature_functions(self) -> dict[str, Any]:
        return {name: getattr(self, name).__call__ for name in SIGNATURES}


def export_saved_model(
    stored: Stored, folder: StrPath, rules: Sequence[Rule] = (), strategy: Strategy | None = None
) -> Path:
    """Write the next version in `folder`, and return its path. It appears only once it has been checked."""
    folder = Path(folder)
    check_destination(folder)
    if stored.options.temperature is not None:
        raise InputError("An export does not sample by default. Leave `temperature` to each request.")
    first, *others = (
        plain_model(model) if isinstance(model, Transformer) else model for model in stored.models
    )
    stored = stored._replace(model=first, others=tuple(others))
    weights = weights_of(stored)
    if not all(np.isfinite(value).all() for value in weights.values()):
        raise InputError("The model has weights that are not finite, so it is not exported.")

    with staging_folder(folder) as staging, plain_name(staging) as for_tensorflow, _rare_collections():
        module = ServedModel(stored, Service(stored, rules, strategy))
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        with writing_to(folder):
            tf.saved_model.save(module, for_tensorflow, module.signature_functions(), options)
            _make_quick_to_load(staging / _GRAPH_FILE)
            describe_export(staging, stored, weights)
            write_warmup(Path(for_tensorflow, EXTRA), folder.resolve().name)
        # Op by op, lanes would only take turns, so the expected answers are computed in one.
        check_agreement(
            Path(for_tensorflow), Service(stored, rules, strategy, SMALL_MACHINE._replace(cores=1))
        )

        for number in itertools.count(max(versions(folder), default=0) + 1):
            try:
                publish(staging, folder / str(number))
                break
            except OSError:
                if not (folder / str(number)).exists():  # Otherwise another export has just taken it.
                    raise
    return folder / str(number)


def check_destination(folder: Path) -> None:
    """Refuse a place that cannot take a new version."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file; an export needs a folder.")
    if is_version(folder):
        raise InputError(f"{folder} is one version of an export. Export to the folder that holds it.")


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Tracing makes millions of objects that live on, which Python would keep searching for garbage."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _make_quick_to_load(path: Path) -> None:
    saved_model = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    (meta_graph,) = saved_model.meta_graphs
    slim(meta_graph)
    # A server prepares the graph once for each set of tensors, so two names for one signature share theirs.
    meta_graph.signature_def["translate"].CopyFrom(meta_graph.signature_def["serving_default"])
    path.write_bytes(saved_model.SerializeToString(deterministic=True))


def write_warmup(folder: Path, model_name: str) -> None:
    """Write one request for each signature.

    They are `PredictionLog` messages. These are encoded by hand, because `tensorflow-serving-api`, which
    defines them, pins an older TensorFlow.
    """
    tensors = {name: tf.make_tensor_proto(rows[:1]).SerializeToString() for name, rows in SAMPLES[0].items()}
    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as writer:
        for signature, (names, _) in SIGNATURES.items():
            model_spec = _field(1, model_name.encode(errors="replace")) + _field(3, signature.encode())
            inputs = b"".join(
                _field(2, _field(1, name.encode()) + _field(2, tensors[name])) for name in names
            )
            predict_request = _field(1, model_spec) + inputs
            predict_log = _field(1, predict_request)
            writer.write(_field(6, predict_log))


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protocol buffer field."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def check_agreement(version: Path, service: Service) -> None:
    """Reload `version`, and raise unless every signature answers as `service`, with its Keras model, does."""
    # Both run on the CPU, since a GPU may multiply in TF32, whose rounding exceeds the tolerance.
    with _reloaded(version) as ask, tf.device("CPU:0"):
        for samples in SAMPLES:
            served, expected = ask(samples), _expected(service, samples)
            differing = [name for name in SIGNATURES if not _agree(served[name], expected[name])]
            if not differing:
                return
    raise RuntimeError(
        f"The reloaded export disagrees with the Keras model in {', '.join(differing)}, "
        "so it was not published."
    )


def _expected(service: Service, samples: Mapping[str, Sequence[str]]) -> dict[str, Outputs]:
    """Each signature's answer, computed op by op, so that the check also covers tracing and slimming."""
    texts, count = samples["text"], len(samples["text"])
    # Such a search is slow, so one call has the rows first without options, and then with them.
    both = service.translate_with_options(
        as_strings([*texts, *texts]), as_strings([*[""] * count, *samples["options"]])
    )
    default = {name: column[:count] for name, column in both.items() if name != "error"}
    return {
        "serving_default": default,
        "translate": default,
        "translate_nbest": service.translate_nbest(as_strings(texts)),
        "translate_with_options": {name: column[count:] for name, column in both.items()},
        "score": service.score(as_strings(samples["source"]), as_strings(samples["target"])),
    }


@contextlib.contextmanager
def _reloaded(version: Path) -> Iterator[Callable[[Mapping[str, Sequence[str]]], dict[str, Outputs]]]:
    """Load an export into a session, as a server does. The result asks every signature about some rows.

    They are all asked in one call and on one thread, so that the function that they share is prepared once.
    """
    (meta_graph,) = saved_model_pb2.SavedModel.FromString((version / _GRAPH_FILE).read_bytes()).meta_graphs
    signatures, saver, graph = meta_graph.signature_def, meta_graph.saver_def, tf.Graph()
    for function in meta_graph.graph_def.library.function:
        # TensorFlow would copy it for each caller's constants. Python's loader refuses a file with this mark.
        function.attr["_nospecialize"].b = True
    with graph.as_default():
        tf.import_graph_def(meta_graph.graph_def, name="")
    config = tf.compat.v1.ConfigProto(
        device_count={"GPU": 0}, use_per_session_threads=True, inter_op_parallelism_threads=1
    )

    def ask(rows: Mapping[str, Sequence[str]]) -> dict[str, Outputs]:
        asked = {name: signatures[name] for name in SIGNATURES}
        outputs = {
            name: {key: info.name for key, info in each.outputs.items()} for name, each in asked.items()
        }
        inputs = {info.name: rows[key] for each in asked.values() for key, info in each.inputs.items()}
        return session.run(outputs, inputs)

    with contextlib.closing(tf.compat.v1.Session(graph=graph, config=config)) as session:
        assets = {
            each.tensor_info.name: str(version / "assets" / each.filename)
            for each in meta_graph.asset_file_def
        }
        session.run(
            saver.restore_op_name,
            {saver.filename_tensor_name: str(version / "variables/variables"), **assets},
        )
        session.run(signatures[_INIT_OP].outputs[_INIT_OP].name, assets)
        yield ask


def _agree(served: Mapping[str, tf.Tensor], expected: Mapping[str, tf.Tensor]) -> bool:
    return served.keys() == expected.keys() and all(_same(served[name], expected[name]) for name in expected)


def _same(first: np.ndarray, second: tf.Tensor) -> bool:
    if second.dtype.is_floating and first.shape == second.shape:
        return bool(np.isfinite(first).all() and np.allclose(first, second, rtol=1e-3, atol=1e-3))
    return np.array_equal(first, second)
