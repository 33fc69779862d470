"""How preparing a corpus scales, from 450,000 pairs to the 4.5 million of WMT14.

The corpora are generated: each pair joins two random pairs of a real corpus, which for Multi30k gives
WMT's sentence length. Each size runs in a new process, through the steps that `train` takes.
"""

import argparse
import itertools
import json
import multiprocessing
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def measure(multi30k: str | None, size: int) -> dict[str, float]:
    from keras_transformer import Tokenizer, hold_out, load_multi30k, make_dataset, read_corpus, tune_process
    from keras_transformer.data.inspection import inspect_corpus

    tune_process()
    seconds: dict[str, float] = {}

    def timed(name, function):
        started = time.perf_counter()
        result = function()
        seconds[name] = time.perf_counter() - started
        return result

    with tempfile.TemporaryDirectory() as folder:
        pairs, paths = list(load_multi30k(multi30k).train), [Path(folder, name) for name in ("en", "de")]
        for side, path in enumerate(paths):
            generator = random.Random(0)
            with path.open("w", encoding="utf-8") as file:
                for _ in range(size):
                    print(generator.choice(pairs)[side], generator.choice(pairs)[side], file=file)

        corpus, _ = timed("hold_out", lambda: hold_out(read_corpus(*paths)))
        timed("inspect", lambda: inspect_corpus(corpus))
        tokenizer = timed("vocabulary", lambda: Tokenizer.train(corpus, 8000))
        timed("tokenise_and_pack", lambda: make_dataset(corpus, tokenizer, cache=Path(folder, "cache")))
        seconds["total"] = sum(seconds.values())
        dataset = timed("from_cache", lambda: make_dataset(corpus, tokenizer, cache=Path(folder, "cache")))
        batches = itertools.islice(dataset, 5000)
        tokens = timed("batches", lambda: sum(float(weights.numpy().sum()) for _, _, weights in batches))
    return {
        "pairs": size,
        "target_tokens_a_second": round(tokens / seconds.pop("batches")),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        **{f"{name}_seconds": round(value, 1) for name, value in seconds.items()},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("multi30k", nargs="?", help="a folder with Multi30k; the default downloads it")
    parser.add_argument("--sizes", type=int, nargs="+", default=[450_000, 4_500_000])
    arguments = parser.parse_args()
    for size in arguments.sizes:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(json.dumps(pool.submit(measure, arguments.multi30k, size).result()), flush=True)
