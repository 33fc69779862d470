"""`Tokenizer.from_keras`, against the layers and tokenizers that it copies."""

import pickle
import random
import string

import keras
import pytest
import tensorflow as tf
import tensorflow_text

from keras_transformer import InputError, Tokenizer, make_dataset

SOURCES = ["The dog runs to the end.", "A CAT's start, über alles!", "two  dogs\trun"]
TARGETS = ["Der Hund rennt.", "Eine Katze, ÜBER alles!", "zwei Hunde"]
MARKED = [f"[start] {text} [end]" for text in TARGETS]
WORDPIECES = ["[PAD]", "[UNK]", "[START]", "[END]", ".", ",", "the", "dog", "run", "##s", "uber", "a", "##l"]


def adapted(texts, **options):
    layer = keras.layers.TextVectorization(**options)
    layer.adapt(texts)
    return layer


def random_texts():
    choose, words = random.Random(0), " ".join(SOURCES + TARGETS).split()
    parts = [*words, *string.punctuation, *" \t\n\xa0" * 8, "两", "É"]
    return ["", *SOURCES, *("".join(choose.choices(parts, k=choose.randrange(12))) for _ in range(100))]


def keep_brackets(texts):
    return tf.strings.regex_replace(tf.strings.lower(texts, "utf-8"), r"[.,!]", r" \0")


def add_marks(texts):
    return "[START] " + keep_brackets(texts) + " [END]"


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"standardize": name}
            for name in ("lower_and_strip_punctuation", "strip_punctuation", "lower", None)
        ),
        {"split": "character"},
        {"standardize": keep_brackets, "split": lambda texts: tf.strings.split(texts, ",")},
    ],
)
def test_the_ids_are_the_layers_own(options):
    source, target = adapted(SOURCES, ragged=True, **options), adapted(MARKED, ragged=True)
    tokenizer, texts = Tokenizer.from_keras(source, target), random_texts()
    assert tokenizer.encode(texts) == source(tf.constant(texts)).to_list()
    assert tokenizer.encode(texts, target=True) == target(tf.constant(texts)).to_list()
    sizes = tokenizer.vocabulary_size, tokenizer.target_vocabulary_size
    assert sizes == (source.vocabulary_size(), target.vocabulary_size())
    assert tokenizer.decode(target(tf.constant(["[start] Der Wolf rennt. [end]"])).to_list()) == [
        "der [UNK] rennt"
    ]


def test_wordpieces_come_as_a_tokenizer_a_file_or_a_list(tmp_path):
    (path := tmp_path / "pieces.txt").write_text("\n".join(WORDPIECES) + "\n")
    (typed := tmp_path / "typed.txt").write_bytes("\r\n".join(WORDPIECES).encode("utf-8-sig"))
    bert, texts = tensorflow_text.BertTokenizer(str(path), lower_case=True), random_texts()
    for vocabulary in (bert, path, typed, WORDPIECES):
        tokenizer = Tokenizer.from_keras(vocabulary)
        assert tokenizer.encode(texts) == bert.tokenize(texts).merge_dims(1, 2).to_list()
        assert (tokenizer.prefix_ids, tokenizer.source_end_id, tokenizer.start_id, tokenizer.end_id) == (
            [2],
            3,
            2,
            3,
        )
    assert (
        tokenizer.decode(tokenizer.encode("The dogs run, Über Al's."))
        == "the dogs run , uber al [UNK] [UNK] ."
    )
    with pytest.raises(InputError, match="only `lower_case`"):
        Tokenizer.from_keras(tensorflow_text.BertTokenizer(str(path), keep_whitespace=True))


def test_a_source_gets_the_start_and_end_tokens_only_if_it_had_them_in_training():
    def first_source(tokenizer):
        ((ids, _), *_), *_ = make_dataset([("dog", "Hund")], tokenizer, pack=False)
        return " ".join(tokenizer.pieces[token] for token in ids[0].numpy() if token)

    target, marked = adapted(MARKED, standardize=keep_brackets), [f"[start] {text} [end]" for text in SOURCES]
    shared = adapted([*SOURCES, *MARKED], standardize=keep_brackets)
    adding = [adapted(texts, standardize=add_marks) for texts in (SOURCES, TARGETS)]
    for tokenizer, expected in (
        (Tokenizer.from_keras(adapted(SOURCES), target), "dog"),
        (Tokenizer.from_keras(adapted(marked, standardize=keep_brackets), target), "[start] dog [end]"),
        (Tokenizer.from_keras(shared), "dog"),
        (Tokenizer.from_keras(shared, marks_source=True), "[start] dog [end]"),
        (Tokenizer.from_keras(*adding), "[START] dog [END]"),
        # Without their brackets, the two tokens are words that any English source may have.
        (Tokenizer.from_keras(adapted(SOURCES), adapted(MARKED)), "dog"),
        (Tokenizer.from_keras(adapted(marked), adapted(MARKED)), "start dog end"),
    ):
        assert first_source(tokenizer) == expected


def test_it_is_stored_unless_it_holds_a_function(tmp_path):
    tokenizer = Tokenizer.from_keras(
        adapted(SOURCES, output_sequence_length=9), adapted(MARKED, standardize="lower")
    )
    tokenizer.save(tmp_path / "plain")
    for again in (Tokenizer.load(tmp_path / "plain"), pickle.loads(pickle.dumps(tokenizer))):
        assert (again.fingerprint(), again.source_length) == (tokenizer.fingerprint(), 9)
        assert again.encode(TARGETS, target=True) == tokenizer.encode(TARGETS, target=True)

    with pytest.raises(InputError, match=r"`standardize` function of your own.*Only a SavedModel"):
        Tokenizer.from_keras(adapted(MARKED, standardize=keep_brackets)).save(tmp_path / "code")
    assert not (tmp_path / "code").exists()


def test_a_mistake_is_named():
    target = adapted(MARKED)
    for arguments, message in (
        ([keras.layers.TextVectorization(), target], "source's layer has no vocabulary yet"),
        ([target, adapted(TARGETS)], r"lacks the start_token '\[start\]'"),
        ([adapted(SOURCES, output_mode="multi_hot"), target], "output_mode='multi_hot'"),
        ([adapted(SOURCES, ngrams=2), target], "ngrams=2"),
        ([target.get_vocabulary()], "give the layer itself"),
        ([keras.layers.Dense(1)], "must be a TextVectorization layer"),
        (["no-such-file.txt"], "Cannot read the WordPiece vocabulary"),
        (
            [adapted(MARKED, standardize=lambda texts: tf.constant(texts.numpy()))],
            "`standardize` function cannot run in a graph",
        ),
    ):
        with pytest.raises(InputError, match=message):
            Tokenizer.from_keras(*arguments)
