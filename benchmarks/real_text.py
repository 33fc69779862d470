"""Measure what protection keeps and what it costs, with an English-German model.

python benchmarks/real_text.py google-t5/t5-small markup dev-eurlex.en dev-eurlex.de
"""

import argparse
import collections
import json
import re
import statistics
import time
from pathlib import Path

from sacrebleu import corpus_bleu, corpus_chrf

from keras_transformer import Translator, read_corpus, tune_process

TAG = re.compile(r"<[^<>]+>")
PLACEHOLDER = re.compile(r"%[-+\d.]*[sdfx]|\{\w*\}")


def bleu(translations, references, **options):
    return f"{corpus_bleu(list(translations), [list(references)], **options).score:.2f}"


def without_tags(texts):
    return [TAG.sub("", text) for text in texts]


def inside_pairs(text):
    """The text inside each `<g>` pair, by its opening tag."""
    inside, opened = {}, []
    for tag in re.finditer(r"<g [^<>]*>|</g>", text):
        if tag[0] != "</g>":
            opened.append(tag)
        elif opened:
            start = opened.pop()
            inside[start[0]] = TAG.sub("", text[start.end() : tag.start()])
    return inside


def markup(translator, sources, references):
    translations = translator.translate(sources)
    pairs = zip(sources, translations, strict=True)
    kept = sum(sorted(TAG.findall(source)) == sorted(TAG.findall(text)) for source, text in pairs)
    print(f"{kept} of {len(sources)} segments keep their tags.")
    plain, bare = without_tags(references), translator.translate(without_tags(sources))
    print(
        f"BLEU, untagged: {bleu(without_tags(translations), plain)}. Of the bare text: {bleu(bare, plain)}."
    )
    print(f"chrF of whole segments: {corpus_chrf(without_tags(translations), [plain]).score:.2f}.")
    inner = [
        (ours, inside_pairs(reference)[tag], ours.strip() != TAG.sub("", text).strip())
        for text, reference in zip(translations, references, strict=True)
        for tag, ours in inside_pairs(text).items()
        if tag in inside_pairs(reference)
    ]
    for name, chosen in (("all pairs", inner), ("pairs around a part", [row for row in inner if row[2]])):
        ours, theirs, _ = zip(*chosen, strict=True)
        print(f"chrF inside {name} ({len(chosen)}): {corpus_chrf(ours, [theirs]).score:.2f}.")


def terms(translator, rows):
    references = [row["target"] for row in rows]
    without = translator.translate([row["source"] for row in rows])
    with_terms = [translator.translate([row["source"]], glossary=row["glossary"])[0] for row in rows]
    for name, texts in (("Without", without), ("With", with_terms)):
        used = [
            term in text for row, text in zip(rows, texts, strict=True) for term in row["glossary"].values()
        ]
        print(f"{name} the glossary: {sum(used)} of {len(used)} terms, BLEU {bleu(texts, references)}.")


def placeholders(translator, sources, references):
    for protect in (False, True):
        translations = translator.translate(sources, protect=protect)
        found = [
            [PLACEHOLDER.findall(text) for text in pair] for pair in zip(sources, translations, strict=True)
        ]
        kept = [sorted(source) == sorted(target) for source, target in found if source or target]
        chrf = corpus_chrf(translations, [references]).score
        print(
            f"protect={protect}: {sum(kept)} of {len(kept)} strings keep their placeholders, chrF {chrf:.2f}."
        )


def news(translator, sources, references):
    for protect in (False, True):
        start = time.perf_counter()
        translations = translator.translate(sources, protect=protect)
        print(
            f"protect={protect}: BLEU {bleu(translations, references)}, {time.perf_counter() - start:.0f} s."
        )
    for name, texts in (("references", references), ("translations", translations)):
        warnings = translator.check(sources, texts)
        kinds = collections.Counter(warning.split(":")[0] for found in warnings for warning in found)
        print(f"{sum(map(bool, warnings))} of {len(texts)} {name} get a warning: {dict(kinds)}.")


def capitals(translator, sources, references):
    def title(text):
        return " ".join(word[:1].upper() + word[1:] for word in text.split())

    for name, change in (("Ordinary case", str), ("Capitals", str.upper), ("Title Case", title)):
        translations = translator.translate(map(change, sources))
        folded = ([text.casefold() for text in texts] for texts in (translations, references))
        print(f"{name}: case-blind BLEU {bleu(*folded)}.")


def time_taken(translator, sources, _):
    """Alternating rounds, after one that traces. The glossary's terms occur in no source."""
    glossary = {f"term{number}x {'ab'[number % 2]}": "Begriff" for number in range(10_000)}
    settings = {"Off": {"protect": False}, "On": {}, "With 10,000 terms": {"glossary": glossary}}
    seconds = collections.defaultdict(list)
    for _ in range(16):
        for name, options in settings.items():
            start = time.perf_counter()
            translator.translate(sources, **options)
            seconds[name].append(time.perf_counter() - start)
    for name, times in seconds.items():
        ratios = [ours / off for ours, off in zip(times[1:], seconds["Off"][1:], strict=True)]
        median, ratio = statistics.median(times[1:]), statistics.median(ratios)
        print(f"{name}: {median:.2f} s, {ratio:.3f} of the time without.")


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (markup, terms, placeholders, news, capitals, time_taken)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("task", choices=tasks)
    parser.add_argument("corpus", nargs="+", help="for terms, JSON Lines with source, target and glossary")
    parser.add_argument("--every", type=int, default=1, help="take every nth pair")
    parser.add_argument("--beam-size", type=int, default=1)
    arguments = parser.parse_args()
    tune_process()
    translator = Translator.load(arguments.model, target_language="de", beam_size=arguments.beam_size)
    if arguments.task == "terms":
        lines = Path(arguments.corpus[0]).read_text().splitlines()
        terms(translator, [json.loads(line) for line in lines[:: arguments.every]])
    else:
        pairs = list(read_corpus(*arguments.corpus))[:: arguments.every]
        tasks[arguments.task](translator, *map(list, zip(*pairs, strict=True)))
