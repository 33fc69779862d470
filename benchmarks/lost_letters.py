"""Learn the table that restores the letters which T5's vocabulary lacks, or measure it on a test set.

    python benchmarks/lost_letters.py learn        # It needs `pip install wordfreq==3.1.1`.
    python benchmarks/lost_letters.py measure newstest2014.en newstest2014.de --language de

To measure, the reference is tokenised, which loses the letters, and is then restored as a model's output is.
"""

import argparse
import collections
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from keras_transformer import Tokenizer, Translator
from keras_transformer.text import letters
from keras_transformer.text.letters import LONG_CONTEXT, LOST_MARK, SHORT_CONTEXT, known_characters
from keras_transformer.text.pieces import LOST
from keras_transformer.text.tokenizer import as_strings

CREDIT = (
    "Learnt from the word frequencies of wordfreq 3.1.1 (Robyn Speer, doi:10.5281/zenodo.7199437, data under "
    "CC BY-SA 4.0), which draws on Wikipedia, OpenSubtitles, Google Books Ngrams, ParaCrawl, the Leeds "
    "Internet Corpus and the freely available SUBTLEX lists of Marc Brysbaert and others."
)
LEAST_FREQUENCY = 3e-8  # A rarer context is left out.
LEAST_SHARE = 0.75  # A context is left out unless one letter fills this much of it.
# wordfreq writes "ß" as "ss", and Romanian with commas below, where T5 mostly writes cedillas.
OTHER_SPELLINGS = {"de": [("ss", "ß")], "fr": [], "ro": [("ș", "ş"), ("ț", "ţ")]}
MISSPELT = {"de": "", "fr": "", "ro": "ãǎȋ"}  # These come from text in a wrong encoding.


def forms(word: str) -> Iterator[tuple[str, float]]:
    """The frequencies ignore case, so each form gets a rough weight. A short word may be an acronym."""
    yield word, 1.0
    yield word.capitalize(), 0.2 if word[0] == "œ" else 1.0
    yield word.upper(), 0.1 if len(word) <= 4 else 0.002


def count_contexts(language: str, known: set[str]) -> dict[str, collections.Counter[str]]:
    import wordfreq

    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    lacking = re.compile(f"[^{re.escape(''.join(known))}]+")
    for word, frequency in wordfreq.get_frequency_dict(language).items():
        is_latin = not word.isascii() and all("LATIN" in unicodedata.name(letter, "") for letter in word)
        if not is_latin or set(word) & set(MISSPELT[language]) or (len(word) == 1 and word != "à"):
            continue
        for form, weight in forms(word):
            for run in lacking.finditer(form):
                before = lacking.split(form[: run.start()])[-1][-1:]
                after = lacking.split(form[run.end() :])[0]
                context = f"{before or '.'}_{after}".ljust(LONG_CONTEXT, ".")[:LONG_CONTEXT]
                variants = {context, *(context.replace(*pair) for pair in OTHER_SPELLINGS[language])}
                for variant in variants:
                    for size in (LONG_CONTEXT, SHORT_CONTEXT):
                        counts[variant.ljust(size, ".")[:size]][run[0]] += frequency * weight
    if language != "fr":  # Only in French is such a letter a word.
        counts.pop("._...", None)
        counts.pop("._.....", None)
    return counts


def learn(language: str, known: set[str]) -> dict[str, str]:
    """The contexts of each letter. A long one is kept only where the short one would not give its letter."""
    best = {}
    for context, counts in count_contexts(language, known).items():
        ((letter, frequency),) = counts.most_common(1)
        if frequency >= LEAST_FREQUENCY and frequency >= LEAST_SHARE * sum(counts.values()):
            best[context] = letter
    table = collections.defaultdict(list)
    for context, letter in sorted(best.items()):
        if len(context) == SHORT_CONTEXT or best.get(context[:SHORT_CONTEXT]) != letter:
            table[letter].append(context)
    return {letter: " ".join(contexts) for letter, contexts in sorted(table.items())}


def measure(tokenizer: Tokenizer, sources: list[str], references: list[str]) -> None:
    """Print what became of each run of characters that the vocabulary lacks."""
    restorer = letters.LetterRestorer(tokenizer, tf.constant(tokenizer.pieces))
    ids = tokenizer.tokenize(as_strings(references), target=True)
    spelt = [text.decode() for text in tokenizer.detokenize(ids, marks_unknown=True).numpy()]
    restored = restorer.restore(as_strings(sources), as_strings(spelt)[:, None])[:, 0].numpy()
    lacking = re.compile(rf"[^\s{re.escape(''.join(known_characters(tokenizer)))}]+")
    outcomes: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    for reference, text, result in zip(references, spelt, restored, strict=True):
        if LOST not in text:
            continue
        wanted = lacking.findall(unicodedata.normalize("NFKC", reference))
        found = re.fullmatch("(.*?)".join(map(re.escape, text.split(LOST))), result.decode())
        assert found, "Restoring changed other text."
        for right, given in zip(wanted, found.groups(), strict=True):
            outcome = {right: "right", LOST_MARK: "marked", "": "deleted"}.get(given, "wrong")
            outcomes["letters" if right.isalpha() else "symbols", outcome].append(right)
    for (kind, outcome), runs in sorted(outcomes.items()):
        print(f"{kind} {outcome}: {len(runs)}", dict(collections.Counter(runs).most_common()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["learn", "measure"])
    parser.add_argument("files", nargs="*", type=Path, help="The sources and the references, a line each.")
    parser.add_argument("--language", default="de")
    arguments = parser.parse_args()
    tokenizer = Translator.load("google-t5/t5-small", target_language=arguments.language).tokenizer
    if arguments.task == "measure":
        measure(tokenizer, *(path.read_text("utf-8").rstrip("\n").split("\n") for path in arguments.files))
        return
    tables = {language: learn(language, known_characters(tokenizer)) for language in OTHER_SPELLINGS}
    content = json.dumps({"credit": CREDIT, "languages": tables}, ensure_ascii=False, indent=1)
    Path(letters.__file__).with_name(letters.TABLE_FILE).write_text(content + "\n", "utf-8")


if __name__ == "__main__":
    main()
