"""The requests that TF Serving runs before it lets clients use a new version.

They are `PredictionLog` messages, encoded here by hand: `tensorflow-serving-api`, which defines them,
pins an older TensorFlow.
"""

from pathlib import Path

import tensorflow as tf

from keras_transformer.convert.signatures import SAMPLES, SIGNATURES


def write_warmup(folder: Path, model_name: str) -> None:
    """Write one request for each signature."""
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
