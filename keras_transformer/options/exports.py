"""What a model can be exported as."""

EXPORT_FORMATS = ("savedmodel", "litert", "ctranslate2")
QUANTIZATIONS = ("float32", "int8")
