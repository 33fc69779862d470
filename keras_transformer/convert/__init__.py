"""Converting models: in from Hugging Face, and out to a SavedModel, LiteRT, CTranslate2 or Hugging Face."""
