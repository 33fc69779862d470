"""Loading TensorFlow and Keras with no more work and memory than a command needs."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator

# Keras imports these wherever they are installed, for features that no command uses.
_OPTIONAL_TO_KERAS = ("matplotlib", "pandas", "sklearn")


@contextlib.contextmanager
def quick_imports() -> Iterator[None]:
    """Hide Keras's optional libraries meanwhile, and spare the garbage collector what is imported."""
    if "keras" in sys.modules:
        yield
        return
    hidden: dict = dict.fromkeys(name for name in _OPTIONAL_TO_KERAS if name not in sys.modules)
    sys.modules.update(hidden)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]


def share_gpus() -> None:
    """Have TensorFlow take a GPU's memory as it needs it. By default it takes nearly all at its first op."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
