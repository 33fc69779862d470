"""Translate through TF Serving's gRPC API.

`tensorflow-serving-api` pins its own TensorFlow, so install it in an environment of its own:

    pip install tensorflow-serving-api
    python examples/serving/grpc_client.py "A dog runs." "Two men talk."
"""

import argparse
import sys

import grpc
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

ROWS_A_REQUEST = 64  # `max_batch_size` in batching.config.


def translate(texts: list[str], channel: grpc.Channel, model: str) -> list[dict]:
    """For each text, its `translation`, `score` and `truncated`."""
    results = []
    for start in range(0, len(texts), ROWS_A_REQUEST):
        request = PredictRequest(
            model_spec={"name": model, "signature_name": "translate"},
            inputs={"text": tf.make_tensor_proto(texts[start : start + ROWS_A_REQUEST], tf.string)},
        )
        outputs = PredictionServiceStub(channel).Predict(request, timeout=60).outputs
        columns = (tf.make_ndarray(outputs[name]).tolist() for name in ("translation", "score", "truncated"))
        for translation, score, truncated in zip(*columns, strict=True):
            results.append({"translation": translation.decode(), "score": score, "truncated": truncated})
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description="Translate through TF Serving's gRPC API.")
    parser.add_argument("texts", nargs="+", metavar="TEXT")
    parser.add_argument("--address", default="localhost:8500")
    parser.add_argument("--model", default="multi30k-en-de")
    arguments = parser.parse_args()
    try:
        with grpc.insecure_channel(arguments.address) as channel:
            results = translate(arguments.texts, channel, arguments.model)
    except grpc.RpcError as error:
        sys.exit(f"The call to {arguments.address} failed with {error.code().name}: {error.details()}")
    for number, result in enumerate(results, 1):
        print(result["translation"])
        if result["truncated"]:
            print(f"Text {number} was cut at a limit.", file=sys.stderr)


if __name__ == "__main__":
    main()
