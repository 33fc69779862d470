"""Preparing the process for a command: where its notices go, and a quiet and quick start of TensorFlow."""

import contextlib
import faulthandler
import gc
import io
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_NVIDIA_DEVICE = Path("/dev/nvidiactl")


@contextlib.contextmanager
def notices_on_stderr() -> Iterator[None]:
    """Show the package's notices, and write results in UTF-8 whatever the locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger = logging.getLogger("keras_transformer")
    handlers, level, propagate = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stderr)], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)


@contextlib.contextmanager
def quiet_start() -> Iterator[None]:
    """Hold back what TensorFlow's C++ code writes while it loads, and show it only if loading fails.

    Setting `TF_CPP_MIN_LOG_LEVEL` turns this off.
    """
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        yield
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    with _stderr_held():
        yield
        # The search for a GPU logs an error on every machine that has none.
        gpus = sys.modules["tensorflow"].config.list_physical_devices("GPU")
    if not gpus and _NVIDIA_DEVICE.exists() and "CUDA_VISIBLE_DEVICES" not in os.environ:
        logging.getLogger("keras_transformer").warning(
            "TensorFlow cannot use this machine's GPU. Run with TF_CPP_MIN_LOG_LEVEL=0 to see why."
        )


@contextlib.contextmanager
def _stderr_held() -> Iterator[None]:
    terminal = os.dup(2)
    # A crash takes the held text with it, so at least its traceback goes to the terminal.
    if reports_crashes := not faulthandler.is_enabled():
        faulthandler.enable(terminal)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(terminal, held.read())
            raise
        finally:
            if reports_crashes:
                faulthandler.disable()
            os.dup2(terminal, 2)
            os.close(terminal)


# Keras imports these wherever they are installed, for features that no command uses.
_OPTIONAL_TO_KERAS = ("matplotlib", "pandas", "sklearn")


@contextlib.contextmanager
def quick_imports() -> Iterator[None]:
    """Import Keras faster, by hiding its optional libraries and pausing the garbage collector.

    What is imported lives as long as the process, so it is also left out of later collections.
    """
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
