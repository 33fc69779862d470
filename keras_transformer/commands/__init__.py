"""One thin function a command. The parser is in `keras_transformer_cli`."""
