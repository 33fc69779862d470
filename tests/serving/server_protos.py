"""What needs the server's own protocol buffers, from `tensorflow-serving-api`. It runs no export itself.

python server_protos.py warmup FILE    Prints the request of each warm-up record, as a line of JSON.
python server_protos.py grpc URL       Prints a loopback port, where it passes `Predict` to a REST server.
"""

import json
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

sys.modules["keras"] = None  # TensorFlow would import it, which takes long.

import grpc  # noqa: E402
import tensorflow as tf  # noqa: E402
from tensorflow_serving.apis import prediction_service_pb2_grpc as service  # noqa: E402
from tensorflow_serving.apis.predict_pb2 import PredictResponse  # noqa: E402
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog  # noqa: E402


def columns_of(request):
    return {name: [row.decode() for row in tf.make_ndarray(rows)] for name, rows in request.inputs.items()}


def print_warmup(path):
    for record in tf.data.TFRecordDataset(path).as_numpy_iterator():
        log = PredictionLog.FromString(record)
        log.DiscardUnknownFields()
        assert log.ByteSize() == len(record), "The record has fields that the server does not know."
        request = log.predict_log.request
        print(json.dumps([request.model_spec.name, request.model_spec.signature_name, columns_of(request)]))


def serve_grpc(url):
    def predict(request, context):
        columns = columns_of(request)
        body = {
            "signature_name": request.model_spec.signature_name or "serving_default",
            "instances": [
                dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
            ],
        }
        address = f"{url}/v1/models/{request.model_spec.name}:predict"
        try:
            with urllib.request.urlopen(address, json.dumps(body).encode()) as reply:
                rows = json.load(reply)["predictions"]
        except urllib.error.HTTPError as error:
            code = grpc.StatusCode.NOT_FOUND if error.code == 404 else grpc.StatusCode.INVALID_ARGUMENT
            context.abort(code, json.load(error)["error"])
        outputs = {name: tf.make_tensor_proto([row[name] for row in rows]) for name in rows[0]}
        return PredictResponse(outputs=outputs)

    servicer = service.PredictionServiceServicer()
    servicer.Predict = predict
    server = grpc.server(ThreadPoolExecutor(1))
    service.add_PredictionServiceServicer_to_server(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    sys.stdin.read()  # It serves until the test closes this.
    server.stop(None).wait()


if __name__ == "__main__":
    {"warmup": print_warmup, "grpc": serve_grpc}[sys.argv[1]](sys.argv[2])
