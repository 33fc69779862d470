"""Score a T5 model in CTranslate2 alone, as its own converter and Hugging Face's tokenizer run it.

python benchmarks/t5_in_ctranslate2.py google-t5/t5-small newstest2014.en newstest2014.de
"""

import sys
import tempfile

import ctranslate2
from transformers import AutoTokenizer

from keras_transformer import read_corpus
from keras_transformer.evaluation import score_translations

PREFIX = "translate English to German: "

name, *paths = sys.argv[1:]
sources, references = zip(*read_corpus(*paths), strict=True)
tokenizer = AutoTokenizer.from_pretrained(name)
with tempfile.TemporaryDirectory() as folder:
    engine = ctranslate2.Translator(
        ctranslate2.converters.TransformersConverter(name).convert(f"{folder}/model")
    )
    tokens = [tokenizer.convert_ids_to_tokens(tokenizer.encode(PREFIX + source)) for source in sources]
    results = engine.translate_batch(tokens, beam_size=4, max_batch_size=32)
ids = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
scores = score_translations(tokenizer.batch_decode(ids, skip_special_tokens=True), references)
print(f"BLEU {scores.bleu:.2f}\nchrF {scores.chrf:.2f}\nSignature {scores.signature}")
