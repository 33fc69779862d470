"""English to German on Multi30k (Elliott et al., 2016; non-commercial), with plain `model.fit`."""

import argparse

import keras

from keras_transformer import (
    Tokenizer,
    Transformer,
    Translator,
    evaluate,
    load_multi30k,
    make_dataset,
    tune_process,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", help="holds train.en.gz and the rest; what is missing is downloaded")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--output", default="savedmodels/en-de")
parser.add_argument("--logs", default="logs/multi30k", help="for TensorBoard")
arguments = parser.parse_args()

tune_process()
keras.utils.set_random_seed(0)
corpus = load_multi30k(arguments.folder)
tokenizer = Tokenizer.train(corpus.train, vocabulary_size=8000)

model = Transformer.from_preset("mini", vocabulary_size=tokenizer.vocabulary_size)
model.compile()
model.fit(
    make_dataset(corpus.train, tokenizer),
    validation_data=make_dataset(corpus.valid, tokenizer),
    epochs=arguments.epochs,
    callbacks=[keras.callbacks.TensorBoard(arguments.logs)],
)

version = Translator(model, tokenizer).export(arguments.output)
result = evaluate(Translator.load(version), corpus.test)
print(f"{version}: BLEU {result.bleu:.1f} and chrF {result.chrf:.1f} on test2016 ({result.signature})")
