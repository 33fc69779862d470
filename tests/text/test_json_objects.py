"""Reading JSON with graph ops, against Python's `json`."""

import json
import random

import tensorflow as tf

from keras_transformer.text.json_objects import read_objects, strings_in, unquoted

CHARACTERS = 'ab u"\\/{}[],:\n\t\0é狗😀'


def random_objects(count):
    generator = random.Random(0)

    def string():
        return "".join(generator.choices(CHARACTERS, k=generator.randint(0, 6)))

    def value():
        several = range(generator.randint(0, 3))
        scalars = [string(), generator.uniform(-5, 5), 10**20, True, None]
        return generator.choice(
            [*scalars, [string() for _ in several], {string(): string() for _ in several}]
        )

    objects = [{string(): value() for _ in range(generator.randint(0, 4))} for _ in range(count)]
    styles = [{}, {"ensure_ascii": False}, {"indent": 1}, {"separators": (",", ":")}]
    return objects, [json.dumps(each, **generator.choice(styles)) for each in objects]


def read(texts):
    members, is_valid = read_objects(tf.constant(texts))
    found = [{} for _ in texts]
    for name, value, owner in zip(*(field.numpy() for field in members), strict=True):
        found[owner][name.decode()] = json.loads(value)
    return found, is_valid.numpy().tolist()


def test_objects_are_read_as_python_reads_them():
    objects, texts = random_objects(300)
    assert read(texts) == (objects, [True] * 300)


def test_the_strings_of_lists_and_objects():
    values = [
        value for each in random_objects(200)[0] for value in each.values() if isinstance(value, list | dict)
    ]
    strings, owners = strings_in(tf.constant([*map(json.dumps, values), ""]))
    assert list(zip(owners.numpy().tolist(), (text.decode() for text in strings.numpy()), strict=True)) == [
        (owner, text)
        for owner, value in enumerate(values)
        for text in (value if isinstance(value, list) else [side for pair in value.items() for side in pair])
    ]


def test_damaged_text_is_refused_or_read_as_python_reads_it():
    generator, texts = random.Random(1), []
    for text in random_objects(600)[1]:
        place = generator.randrange(len(text))
        texts.append(text[:place] + generator.choice(["", *CHARACTERS]) + text[place + 1 :])
    texts = [text for text in texts if "\\ud" not in text]  # Python keeps half of a pair of surrogates.
    found, are_valid = read(texts)
    assert 0 < sum(are_valid) < len(texts)
    assert found == [
        json.loads(text) if is_valid else {} for text, is_valid in zip(texts, are_valid, strict=True)
    ]


def test_half_of_a_pair_of_surrogates_is_replaced():
    assert unquoted(tf.constant([r'"a\ud83db"'])).numpy()[0].decode() == "a\ufffdb"
