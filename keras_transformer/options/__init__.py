"""The one declaration of every option: its name, type, default, allowed values and description.

Constructor arguments, flags, TOML keys, checks, stored configurations and the manual's tables all derive
from these classes. Nothing here imports TensorFlow, so that `--help` answers at once.
"""
