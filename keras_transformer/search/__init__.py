"""Beam search and sampling over a step function. Nothing here knows a model, a cache's content or text."""
