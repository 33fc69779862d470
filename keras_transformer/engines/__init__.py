"""The ways to run a model under a search. Every trick that exists only for speed is in this package."""
