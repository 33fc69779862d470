"""The ways to run a model: ids go in, and ids or logits come out. `engine.py` is the interface."""
