"""Importing OPUS-MT models, and others in Hugging Face's Marian format."""

from keras_transformer.marian.importing import import_marian

__all__ = ["import_marian"]
