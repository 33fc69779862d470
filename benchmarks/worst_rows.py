"""How long the costliest rows that we could build take in the server's loader, each sent by itself.

python -m benchmarks.worst_rows savedmodels/multi30k-en-de/3
"""

import argparse
import json
import random
import time
from collections.abc import Iterator
from pathlib import Path

from tests.serving_session import open_session

WORDS = "a man woman dog child runs sits on the red green street ball with two near water".split()  # noqa: SIM905
SYMBOLS = "!#$%&()*+,-./:;<=>?@[]^_{|}~0123456789abcXYZ§€¶µ"
SEARCHES = {
    "translate": None,
    "translate_nbest": None,
    "translate_with_options": json.dumps({"banned_words": ["ein", "der"], "temperature": 1.0, "seed": 1}),
}


def rows(generator: random.Random) -> Iterator[tuple[str, str]]:
    def symbols(length: int) -> str:
        return "".join(generator.choices(SYMBOLS + "      ", k=length))

    def tagged(count: int) -> str:
        parts = (
            f"<b>{generator.choice(WORDS)}</b> {generator.randrange(10, 100 if count > 100 else 10**5)}"
            for _ in range(count)
        )
        return f"A {' '.join(parts)}."

    def shuffled(count: int) -> str:
        return " ".join(generator.choices(WORDS, k=count)).capitalize() + "."

    yield "Prose", "A man in a red shirt is walking his dog along the street. " * 280
    for lines, length in ((600, 12), (200, 40), (30, 300), (4, 2000)):
        yield f"{lines} lines of {length} symbols", "\n".join(symbols(length) for _ in range(lines))
    for sentences, count in ((400, 2), (60, 20), (12, 150), (4, 400)):
        yield f"{sentences} sentences of {count} tags", " ".join(tagged(count) for _ in range(sentences))
    for sentences, count in ((1300, 2), (30, 130), (4, 1000)):
        yield f"{sentences} sentences of {count} words", " ".join(shuffled(count) for _ in range(sentences))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", type=Path, help="one version of an export")
    print("| Row | Signature | Seconds | CPU seconds | Truncated |\n|---|---|---|---|---|")
    with open_session(parser.parse_args().version) as session:
        for signature, options in SEARCHES.items():
            others = {"options": [options]} if options else {}
            session.run(signature, text=["A dog runs."], **others)
            for name, row in rows(random.Random(0)):
                start, cpu_start = time.perf_counter(), session.cpu_seconds()
                answer = session.run(signature, text=[row], **others)
                seconds, cpu_seconds = time.perf_counter() - start, session.cpu_seconds() - cpu_start
                if error := answer.get("error", [""])[0]:
                    raise RuntimeError(error)
                cells = name, signature, f"{seconds:.1f}", f"{cpu_seconds:.1f}", str(answer["truncated"][0])
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
