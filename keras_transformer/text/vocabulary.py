"""Learning a joint SentencePiece vocabulary (section 5.1), and its tags such as `>>de<<`."""

import io
import itertools
import logging
import random
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable

import sentencepiece

from keras_transformer.errors import InputError, require
from keras_transformer.options.corpora import LANGUAGE_TAG
from keras_transformer.text.pieces import with_special_pieces

PADDING_ID, UNKNOWN_ID, START_ID, END_ID = range(4)
RESERVED_PIECES = 4 + 256  # The special tokens, and one piece for each byte.
SAMPLE_PAIRS = 500_000
SAMPLE_CHARACTERS = 1000  # Of each sentence: SentencePiece would leave a much longer one out.
_LEADING_TAG = re.compile(f"({LANGUAGE_TAG}) *", re.ASCII)

logger = logging.getLogger(__name__)


@runtime_checkable
class WeightedCorpora(Protocol):
    """What learning a vocabulary needs of a `Mixture`, which this module cannot import."""

    tags: list[str]

    def weighted_sample(self, size: int) -> list[tuple[str, str]]: ...


def learn_vocabulary(pairs: Iterable[tuple[str, str]], size: int, tags: Sequence[str] = ()) -> bytes:
    """A cased byte-pair model of both sides, with byte fallback, from a fixed sample of the pairs."""
    if isinstance(pairs, WeightedCorpora):
        tags = sorted({*tags, *pairs.tags})
    reserved = RESERVED_PIECES + len(tags)
    rule = f"an integer above {reserved}, the number of special tokens and bytes"
    require(isinstance(size, int) and size > reserved, "vocabulary_size", rule, size)
    if isinstance(pairs, WeightedCorpora):
        sample = pairs.weighted_sample(SAMPLE_PAIRS)
    else:
        sample = sample_pairs(pairs, SAMPLE_PAIRS)
    tags = sorted({*tags, *filter(None, (split_tag(source)[0] for source, _ in sample))})
    sentences = [
        unicodedata.normalize("NFC", (split_tag(text)[1] if tags else text)[:SAMPLE_CHARACTERS])
        for text in itertools.chain.from_iterable(sample)
        if text.strip()
    ]
    if not sentences:
        raise InputError("The corpus has no text to learn a vocabulary from.")
    # Where there are more characters than places, the rarer ones are left to byte fallback.
    for coverage in (0.9999, 0.999, 0.99, 0.98):
        try:
            model = with_special_pieces(_train(sentences, size - len(tags), coverage), tags)
            break
        except RuntimeError as error:
            if not (needed := re.search(r"smaller than required_chars. \d+ vs (\d+)", str(error))):
                raise
    else:
        assert needed is not None
        raise InputError(
            f"A vocabulary of {size} is too small for the characters of this corpus. "
            f"Ask for well over {needed[1]}."
        )
    if (learned := sentencepiece.SentencePieceProcessor(model_proto=model).vocab_size()) < size:
        logger.warning(f"The corpus is too small for {size:,} tokens, so the vocabulary has {learned:,}.")
    return model


def _train(sentences: list[str], size: int, coverage: float) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        byte_fallback=True,
        character_coverage=coverage,
        normalizer=_idle_normalizer(),
        pad_id=PADDING_ID,
        unk_id=UNKNOWN_ID,
        bos_id=START_ID,
        eos_id=END_ID,
        minloglevel=2,
    )
    return model.getvalue()


def _idle_normalizer() -> sentencepiece.SentencePieceNormalizer:
    """A normaliser that changes nothing, since its one rule never applies to text in NFC.

    With no rule at all, SentencePiece would log a line in every process that loads the vocabulary.
    """
    sentencepiece.set_min_log_level(2)
    return sentencepiece.SentencePieceNormalizer(
        norm_map=[("\N{ANGSTROM SIGN}", "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}")],
        add_dummy_prefix=True,
        escape_whitespaces=True,
        remove_extra_whitespaces=True,
    )


def sample_pairs(pairs: Iterable[tuple[str, str]], size: int) -> list[tuple[str, str]]:
    """At most `size` pairs, drawn evenly from the whole corpus in one pass."""
    sample: list[tuple[str, str]] = []
    generator = random.Random(0)
    for index, pair in enumerate(pairs):
        if index < size:
            sample.append(checked_pair(pair, index))
        elif (place := int(generator.random() * (index + 1))) < size:
            sample[place] = checked_pair(pair, index)
    return sample


def checked_pair(pair: object, index: int) -> tuple[str, str]:
    if isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(side, str) for side in pair):
        return pair[0], pair[1]
    raise InputError(f"A corpus gives (source, target) strings, but item {index + 1} is {pair!r:.80}.")


def split_tag(source: str) -> tuple[str | None, str]:
    """The tag with which a source begins, if any, and the rest."""
    match = _LEADING_TAG.match(source)
    return (match[1], source[match.end() :]) if match else (None, source)


def with_tag(tag: str | None, source: str) -> str:
    """The source with its tag in front. An empty source stays empty, so that training still skips it."""
    return f"{tag} {source}" if tag and source.strip() else source
