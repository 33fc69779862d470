"""How time and memory grow with the length of sentences and the size of the input, and the cold start.

Every case is a new process. Outputs are forced to the length of their sources, so the model may be any.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ENVIRONMENT = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}
TRANSLATE = """
import sys, time
from keras_transformer import Tokenizer, Transformer, Translator, generated_corpus, tune_process
tune_process()
preset, count, tokens = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
pairs = generated_corpus(2000)
tokenizer = Tokenizer.train(pairs, 600)
model = Transformer.from_preset(preset, tokenizer.vocabulary_size)
model.output_embeddings.value[tokenizer.end_id].assign([0] * model.hidden_dim)  # So it never wins.
limits = {"max_source_tokens": tokens, "max_extra_tokens": 0, "stop_loops": False}
translator = Translator(model, tokenizer, split_sentences=False, protect=False, **limits)
texts = [" ".join(source for source, _ in pairs[index : index + tokens // 5]) for index in range(count)]
translator.translate_nbest(texts[:1] + [" " * 1000], 1)
started = time.perf_counter()
results = translator.translate_nbest(texts, 1)
print(time.perf_counter() - started)
"""
TRAIN = """
import sys, time
from keras_transformer import Tokenizer, Transformer, generated_corpus, make_dataset, tune_process
tune_process()
joined = int(sys.argv[1])
pairs = generated_corpus(5000)
tokenizer = Tokenizer.train(pairs, 800)
long = [tuple(map(" ".join, zip(*pairs[start : start + joined]))) for start in range(0, 5000, joined)]
dataset = make_dataset(long, tokenizer, max_length=1000)
model = Transformer.from_preset("tiny", tokenizer.vocabulary_size)
model.compile()
model.fit(dataset, steps_per_epoch=1, verbose=0)
started = time.perf_counter()
model.fit(dataset, steps_per_epoch=20, verbose=0)
print((time.perf_counter() - started) / 20 * len(dataset))
"""


def run(case: str, *arguments: object) -> None:
    """Print the seconds that the process prints, or else its own, and its peak memory."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=ENVIRONMENT, text=True) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{case} failed.")
    seconds = float(printed or time.perf_counter() - started)
    print(f"| {case} | {seconds:.1f} | {usage.ru_maxrss // 1024:,} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="sentences of mixed length, one a line")
    parser.add_argument("model", nargs="?", default="savedmodels/multi30k-en-de")
    arguments = parser.parse_args()
    model, sentences = arguments.model, arguments.text.read_text("utf-8").splitlines()
    print("| Case | Seconds | Peak MB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "source")
        translate = [
            "-m",
            "keras_transformer",
            "translate",
            model,
            "--input",
            source,
            "--output",
            f"{source}.out",
        ]
        for lines in (1, 1, 1, 1000, 10_000):
            if lines == 1:
                run("`import tensorflow`", "-c", "import tensorflow")
            source.write_text(
                "".join(f"{line}\n" for line in itertools.islice(itertools.cycle(sentences), lines))
            )
            run(f"`translate` from a cold start, lines: {lines:,}", *translate)
    for preset, count in (("tiny", 64), ("base", 8)):
        for tokens in (25, 250):
            run(
                f"`{preset}`: {count} sentences of {tokens} tokens, in and out",
                "-c",
                TRANSLATE,
                preset,
                count,
                tokens,
            )
    for joined in (1, 10):
        run(f"`tiny`: an epoch of the same text, sentences a pair: {joined}", "-c", TRAIN, joined)
