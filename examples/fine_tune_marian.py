"""Import an OPUS-MT model, fine-tune it on a translation memory, and export it for TF Serving.

    python examples/fine_tune_marian.py Helsinki-NLP/opus-mt-en-de memory.tmx savedmodels/en-de \\
        --source-language en --target-language de
"""

import argparse

import keras

from keras_transformer import evaluate, hold_out, import_pretrained, make_dataset, read_corpus, tune_process


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tune an OPUS-MT model on a TMX file, and export it.")
    parser.add_argument("model", help="a Hugging Face name or a local folder")
    parser.add_argument("corpus", help="a TMX file, or any other file of pairs")
    parser.add_argument("output", help="the folder for the SavedModel's versions")
    parser.add_argument("--source-language", required=True)
    parser.add_argument("--target-language", required=True)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--learning-rate", type=float, help="a constant rate, in place of the recipe's")
    arguments = parser.parse_args()
    tune_process()

    # The languages choose the corpus's columns, and the tag of a model that has several target languages.
    languages = {"source_language": arguments.source_language, "target_language": arguments.target_language}
    train, test = hold_out(read_corpus(arguments.corpus, **languages))
    translator = import_pretrained(arguments.model, **languages)
    print(f"BLEU before: {evaluate(translator, test).bleu:.1f}")

    # Without an optimizer, an imported model uses the gentle "fine_tuning" recipe.
    rate = arguments.learning_rate
    translator.model.compile(optimizer=None if rate is None else keras.optimizers.Adam(rate))
    translator.model.fit(make_dataset(train, translator.tokenizer), epochs=arguments.epochs)
    print(f"BLEU after: {evaluate(translator, test).bleu:.1f}")

    print(f"Exported to {translator.export(arguments.output)}")


if __name__ == "__main__":
    main()
