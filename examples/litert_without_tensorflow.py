"""Translate greedily with a LiteRT export. It needs only `ai-edge-litert`, `sentencepiece` and NumPy.

keras-transformer export savedmodels/multi30k-en-de en-de-lite --format litert --quantization int8
python examples/litert_without_tensorflow.py en-de-lite "A dog runs through the snow."
"""

import json
import sys
import unicodedata
from pathlib import Path

import numpy as np
import sentencepiece
from ai_edge_litert.interpreter import Interpreter

if len(sys.argv) < 3 or not Path(sys.argv[1], "sentencepiece.model").is_file():
    raise SystemExit("Give a LiteRT export with one sentencepiece.model (Marian's have two), then sentences.")
folder = Path(sys.argv[1])
manifest = json.loads((folder / "litert.json").read_text(encoding="utf-8"))
special, longest = manifest["tokens"], manifest["model"]["max_length"] or 256
pieces = sentencepiece.SentencePieceProcessor(model_proto=(folder / "sentencepiece.model").read_bytes())
interpreter = Interpreter(model_path=folder / "model.tflite")
encode, decode = map(interpreter.get_signature_runner, ("encode", "decode"))


def translate(sentence: str) -> str:
    source = [*special["prefix_ids"], *pieces.encode(unicodedata.normalize("NFC", sentence))][: longest - 1]
    source_ids = np.int32([[*source, special["end_id"]]])
    memory = encode(source_ids=source_ids)
    # The history starts with one column that is hidden, because its position is after every token's.
    key_positions, tokens = [longest], [special["start_id"]]
    history = {
        name: np.zeros(np.maximum(details["shape_signature"], 1), np.float32)
        for name, details in decode.get_input_details().items()
        if name.startswith("target_")
    }
    # A model with a shortlist gives the logits of that, and then of the tokens that it is asked for.
    shortlist = manifest["model"].get("shortlist")
    asked = {"other_ids": source_ids[0]} if shortlist else {}
    candidates = np.concatenate([shortlist, source_ids[0]]) if shortlist else np.arange(pieces.vocab_size())
    is_ruled_out = np.isin(candidates, special["banned_ids"]) | (candidates >= pieces.vocab_size())
    for position in range(min(len(source) + 50, longest)):
        key_positions.insert(0, position)
        outputs = decode(
            tokens=np.int32([tokens[-1:]]),
            positions=np.int32([[position]]),
            key_positions=np.int32([[key_positions]]),
            source_ids=source_ids,
            **memory,
            **history,
            **asked,
        )
        logits = np.where(is_ruled_out, -np.inf, outputs["logits"][0, : len(candidates)])
        if (token := int(candidates[logits.argmax()])) == special["end_id"]:
            break
        tokens.append(token)
        for name, past in history.items():
            new = outputs[name.replace("target", "new")].swapaxes(1, 2)
            history[name] = np.concatenate([new, past], 2)
    return pieces.decode(tokens[1:])


for sentence in sys.argv[2:]:
    print(translate(sentence))
