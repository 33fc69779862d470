"""Train, export and translate in a few minutes, on generated English and German sentences."""

import sys
import tempfile
from pathlib import Path

from keras_transformer_cli.console import quiet_start

with quiet_start():  # This hides TensorFlow's notices, as the command line does.
    import keras
    import tensorflow as tf

    from keras_transformer import (
        Tokenizer,
        Transformer,
        Translator,
        generated_corpus,
        make_dataset,
        tune_process,
    )

SHIPPED_MODEL = Path(__file__).parent.parent / "savedmodels" / "multi30k-en-de"
CAPTIONS = [
    "A little girl in a red dress is feeding the ducks.",
    "Two men are repairing a bicycle in front of a shop.",
    "A brown dog jumps over a fence.",
]

tune_process()
keras.utils.set_random_seed(0)
pairs = generated_corpus(12_200)  # All distinct, so the last 200 are unseen.
train, unseen = pairs[:-200], pairs[-200:]
tokenizer = Tokenizer.train(train, vocabulary_size=800)

model = Transformer.from_preset("tiny", tokenizer.vocabulary_size, num_layers=2, dropout=0.0)
model.compile()
print(f"Training on {len(train):,} generated pairs. The first epoch includes compiling.", flush=True)
model.fit(make_dataset(train, tokenizer, batch_tokens=1000), epochs=3, verbose=2)

with tempfile.TemporaryDirectory() as folder:
    served = tf.saved_model.load(Translator(model, tokenizer).export(folder))
    outputs = served.translate(tf.constant([source for source, _ in unseen]))["translation"]
translations = [text.decode() for text in outputs.numpy()]

print("\nUnseen generated sentences, through the reloaded SavedModel:")
for (source, _), translation in zip(unseen[:3], translations, strict=False):
    print(f"  {source}\n  {translation}\n")
right = sum(translation == target for translation, (_, target) in zip(translations, unseen, strict=True))
print(f"{right} of {len(unseen)} ({right / len(unseen):.1%}) are exactly right.")
if right < 0.9 * len(unseen):
    sys.exit("That is fewer than the 90% that a working installation reaches.")

print("\nEveryday sentences, through the model that was trained on Multi30k:")
for source, translation in zip(CAPTIONS, Translator.load(SHIPPED_MODEL).translate(CAPTIONS), strict=True):
    print(f"  {source}\n  {translation}\n")
