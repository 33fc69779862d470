"""Translate through TF Serving's gRPC API.

`tensorflow-serving-api` pins its own TensorFlow, so install it in an environment of its own:

    pip install tensorflow-serving-api
    python examples/serving/grpc_client.py "A dog runs." "Two men talk."
    python examples/serving/grpc_client.py "A dog." --model en-de --options '{"temperature": 0.8, "seed": 1}'
"""

import argparse
import sys

import grpc
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

ROWS_A_REQUEST = 64  # `max_batch_size` in batching.config.


def translate(texts: list[str], channel: grpc.Channel, model: str, options: str = "") -> list[dict]:
    """For each text, its `translation`, `score`, `truncated` and `untranslated`. `options` add `error`."""
    results = []
    for start in range(0, len(texts), ROWS_A_REQUEST):
        columns = {"text": texts[start : start + ROWS_A_REQUEST]}
        if options:  # Each row has its own, so they could also differ.
            columns["options"] = [options] * len(columns["text"])
        request = PredictRequest(
            model_spec={
                "name": model,
                "signature_name": "translate_with_options" if options else "translate",
            },
            inputs={name: tf.make_tensor_proto(rows, tf.string) for name, rows in columns.items()},
        )
        outputs = PredictionServiceStub(channel).Predict(request, timeout=60).outputs
        for row in zip(*(tf.make_ndarray(tensor).tolist() for tensor in outputs.values()), strict=True):
            values = (value.decode() if isinstance(value, bytes) else value for value in row)
            results.append(dict(zip(outputs, values, strict=True)))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description="Translate through TF Serving's gRPC API.")
    parser.add_argument("texts", nargs="+", metavar="TEXT")
    parser.add_argument("--address", default="localhost:8500")
    parser.add_argument("--model", default="multi30k-en-de")
    parser.add_argument("--options", default="", metavar="JSON")
    arguments = parser.parse_args()
    try:
        with grpc.insecure_channel(arguments.address) as channel:
            results = translate(arguments.texts, channel, arguments.model, arguments.options)
    except grpc.RpcError as error:
        sys.exit(f"The call to {arguments.address} failed with {error.code().name}: {error.details()}")
    for number, result in enumerate(results, 1):
        if result.get("error"):
            sys.exit(f"Text {number} was refused: {result['error']}")
        print(result["translation"])
        if result["truncated"]:
            print(f"Text {number} was cut at a limit.", file=sys.stderr)
        if result.get("untranslated"):  # An older export lacks this output.
            print(f"Text {number} has a sentence that is left untranslated.", file=sys.stderr)


if __name__ == "__main__":
    main()
