"""Runs a SavedModel as TF Serving does, in a process without `keras_transformer` and without Keras.

    python session_runner.py VERSION_FOLDER

It reads pickled `(method, arguments)` from standard input, and answers each with `(error, result)`.
"""

import importlib.util
import os
import pickle
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# TensorFlow imports Keras wherever it is installed.
sys.modules.update(dict.fromkeys(["keras", "tf_keras", "keras_transformer"]))

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
from tensorflow.core.protobuf import config_pb2  # noqa: E402

# The server has tensorflow-text's kernels, but none of its Python.
TEXT_OPS = Path(importlib.util.find_spec("tensorflow_text").origin).parent / "python" / "ops"
for library in ("_sentencepiece_tokenizer", "_normalize_ops"):
    tf.load_op_library(str(next(TEXT_OPS.glob(f"{library}.*"))))


class Runner:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.session = tf.compat.v1.Session(graph=tf.Graph())
        with self.session.graph.as_default():
            self.signatures = tf.compat.v1.saved_model.load(self.session, ["serve"], folder).signature_def
        self.calls = {}

    def describe(self):
        imported = {name.split(".")[0] for name, module in sys.modules.items() if module is not None}
        return {"tensorflow": tf.__version__, "imported": imported}

    def peak_memory(self):
        if sys.platform == "darwin":
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        # On Linux, `getrusage` starts from the peak of the parent process.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024

    def run(self, name, inputs):
        return {key: value.tolist() for key, value in self._run(name, inputs).items()}

    def run_in_threads(self, requests, threads):
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda request: self.run(*request), requests))

    def _run(self, name, inputs):
        """Through the session's C++ entry, which, like the server, does not check the inputs' shapes."""
        signature = self.signatures[name]
        assert set(inputs) == set(signature.inputs)
        if name not in self.calls:
            options = config_pb2.CallableOptions(
                feed=[signature.inputs[key].name for key in sorted(inputs)],
                fetch=[signature.outputs[key].name for key in sorted(signature.outputs)],
            )
            self.calls[name] = self.session._make_callable_from_options(options)
        outputs = self.calls[name](*(np.array(inputs[key], object) for key in sorted(inputs)))
        return dict(zip(sorted(signature.outputs), outputs, strict=True))

    # The rest needs tensorflow-serving-api.

    def replay_warmup(self):
        """Parse each record with the server's own protocol buffers, and run it."""
        from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

        replayed = []
        for record in tf.data.TFRecordDataset(str(self.folder / "assets.extra/tf_serving_warmup_requests")):
            log = PredictionLog.FromString(record.numpy())
            log.DiscardUnknownFields()
            assert log.ByteSize() == len(record.numpy()), (
                "The record has fields that the server does not know."
            )
            request = log.predict_log.request
            outputs = sorted(self._predict(request).outputs)
            replayed.append((request.model_spec.name, request.model_spec.signature_name, outputs))
        return replayed

    def start_grpc_mock(self, model_name):
        """Answer `Predict` on a free loopback port, and return the port."""
        import grpc
        from tensorflow_serving.apis import prediction_service_pb2_grpc as service

        def predict(request, context):
            if request.model_spec.name != model_name:
                context.abort(grpc.StatusCode.NOT_FOUND, "Servable not found for request")
            return self._predict(request)

        servicer = service.PredictionServiceServicer()
        servicer.Predict = predict
        self.server = grpc.server(ThreadPoolExecutor(1))
        service.add_PredictionServiceServicer_to_server(servicer, self.server)
        port = self.server.add_insecure_port("127.0.0.1:0")
        self.server.start()
        return port

    def _predict(self, request):
        from tensorflow_serving.apis.predict_pb2 import PredictResponse

        inputs = {key: tf.make_ndarray(tensor) for key, tensor in request.inputs.items()}
        outputs = self._run(request.model_spec.signature_name or "serving_default", inputs)
        return PredictResponse(outputs={key: tf.make_tensor_proto(value) for key, value in outputs.items()})


def main():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    runner = Runner(sys.argv[1])
    while sys.stdin.buffer.peek(1):
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = None, getattr(runner, method)(*arguments)
        except Exception as error:
            answer = f"{type(error).__name__}: {error}", None
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    main()
