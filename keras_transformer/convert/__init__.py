"""Converting models: in from Hugging Face, and out to a SavedModel or CTranslate2."""
