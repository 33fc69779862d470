"""Importing OPUS-MT models, and others in Hugging Face's Marian format."""

from keras_transformer.convert.generation_settings import read_generation, search_options
from keras_transformer.convert.hub import Checkpoint, Settings
from keras_transformer.convert.marian.settings import read_architecture
from keras_transformer.convert.marian.vocabulary import read_tokenizer
from keras_transformer.convert.marian.weights import build_model
from keras_transformer.storage.model_folder import Stored


def convert_marian(checkpoint: Checkpoint, config: Settings) -> Stored:
    architecture = read_architecture(config)
    generation = read_generation(checkpoint, config)
    options = search_options(generation)
    tokenizer = read_tokenizer(checkpoint, config, generation)
    return Stored(build_model(checkpoint, config, architecture), tokenizer, options)
