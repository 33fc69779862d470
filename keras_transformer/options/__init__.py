"""The one declaration of every option: its name, type, default, allowed values and description.

Flags, TOML keys, checks, stored configurations and the manual's tables all derive from these classes.
`keywords.py` repeats their names and types for type checkers. Nothing here imports TensorFlow, so that
`--help` answers at once.
"""
