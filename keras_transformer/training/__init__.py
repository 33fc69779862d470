"""Runs that can be left alone: `train` in `run.py`, and the parts that it puts together."""
