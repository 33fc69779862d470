"""Measure what verification repairs and what it costs.

python benchmarks/verification.py google-t5/t5-small changes benchmarks/everyday_sentences.txt
python benchmarks/verification.py google-t5/t5-small misled benchmarks/everyday_sentences.txt
python benchmarks/verification.py google-t5/t5-small prefixed tatoeba.en tatoeba.de --every 7
python benchmarks/verification.py google-t5/t5-small quality newstest2014.en newstest2014.de
python benchmarks/verification.py google-t5/t5-small speed newstest2014.en --every 15
"""

import argparse
import itertools
import statistics
import time
from pathlib import Path

from sacrebleu import corpus_bleu

from keras_transformer import Translator, tune_process
from keras_transformer.protection.checks import LEFT_UNTRANSLATED

# Most of these suit neither the gender nor the number of a sentence's subject.
MISLEADING_PREFIXES = ("Das", "Der", "Die", "Unser", "Ein", "Leider war das", "Auch der")


def report_untranslated(translator, sources, translations):
    left = sum(LEFT_UNTRANSLATED in warnings for warnings in translator.check(sources, translations))
    print(f"{left} of {len(sources)} texts ({left / len(sources):.2%}) have an untranslated sentence.")


def changes(translator, sources, prefixes=None):
    """Print each source, the model's own translation, and ours if it differs, for a reader to judge."""
    bare = translator.translate(sources, prefixes=prefixes, protect=False)
    translations = translator.translate(sources, prefixes=prefixes)
    for source, first, final in zip(sources, bare, translations, strict=True):
        print(source, first, "=" if final == first else final, sep="\t")
    report_untranslated(translator, sources, translations)


def misled(translator, sources):
    """The same, with each of the misleading prefixes in turn."""
    changes(translator, sources, list(itertools.islice(itertools.cycle(MISLEADING_PREFIXES), len(sources))))


def prefixed(translator, sources, references):
    """The quality after the first one, two or three words of each reference."""
    prefixes = [" ".join(text.split()[: 1 + index % 3]) for index, text in enumerate(references)]
    quality(translator, sources, references, prefixes)


def quality(translator, sources, references, prefixes=None):
    translations = translator.translate(sources, prefixes=prefixes)
    print(f"BLEU {corpus_bleu(translations, [references]).score:.2f}")
    report_untranslated(translator, sources, translations)


def speed(translator, sources, rounds=3):
    """Alternating rounds. Sentences that are invented come first, so that every step is traced by then."""
    translator.translate(Path(__file__).with_name("everyday_sentences.txt").read_text().splitlines()[:12])
    translator.translate(sources[:20])
    seconds = {True: [], False: []}
    for index in range(rounds):
        for verify in (True, False) if index % 2 else (False, True):
            start = time.perf_counter()
            translator.translate(sources, verify=verify)
            seconds[verify].append(time.perf_counter() - start)
    ratios = [off / on for on, off in zip(seconds[True], seconds[False], strict=True)]
    print(f"{len(sources)} texts take {statistics.median(seconds[False]):.1f} s without verification.")
    print(f"With it, the speed is {statistics.median(ratios):.2f} of that: {[round(r, 3) for r in ratios]}.")


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (changes, misled, prefixed, quality, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("task", choices=tasks)
    parser.add_argument("files", nargs="+", type=Path, help="sources, and references if BLEU is measured")
    parser.add_argument("--every", type=int, default=1, help="take every nth line")
    parser.add_argument("--target-language", default="de")
    parser.add_argument("--no-verify", action="store_true")
    arguments = parser.parse_args()
    tune_process()
    translator = Translator.load(
        arguments.model,
        target_language=arguments.target_language,
        verify=not arguments.no_verify,
        engine="graph",
    )
    lines = [path.read_text().removesuffix("\n").split("\n")[:: arguments.every] for path in arguments.files]
    tasks[arguments.task](translator, *lines)
