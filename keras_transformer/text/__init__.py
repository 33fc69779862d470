"""Tokenizers and sentence splitting, as graph ops that Python and an export share."""
