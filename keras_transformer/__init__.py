"""The Transformer of "Attention Is All You Need", for machine translation with Keras 3."""

import importlib
import sys
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each public name and its module, imported on first use: the layers alone need no text libraries.
_PUBLIC = {
    "InputError": "errors",
    "Tokenizer": "text.tokenizer",
    "Transformer": "model",
    "Translator": "translator",
    "clean_corpus": "cleaning",
    "compare_systems": "evaluation",
    "evaluate": "evaluation",
    "generate": "generation",
    "generated_corpus": "data.generated",
    "hold_out": "data.holdout",
    "import_pretrained": "pretrained",
    "load_multi30k": "data.multi30k",
    "make_dataset": "data.dataset",
    "mix": "data.mixture",
    "read_corpus": "data.corpus",
    "train": "training.run",
    "translate_document": "documents",
    "tune_process": "machine",
}
_MODULES = ("callbacks", "layers", "losses", "metrics", "schedules", "search")

# An editor or a type checker sees the same names as imports. It does not see `__getattr__`, which would make
# it accept any name.
if TYPE_CHECKING:
    from keras_transformer import callbacks as callbacks
    from keras_transformer import layers as layers
    from keras_transformer import losses as losses
    from keras_transformer import metrics as metrics
    from keras_transformer import schedules as schedules
    from keras_transformer import search as search
    from keras_transformer.cleaning import clean_corpus as clean_corpus
    from keras_transformer.data.corpus import read_corpus as read_corpus
    from keras_transformer.data.dataset import make_dataset as make_dataset
    from keras_transformer.data.generated import generated_corpus as generated_corpus
    from keras_transformer.data.holdout import hold_out as hold_out
    from keras_transformer.data.mixture import mix as mix
    from keras_transformer.data.multi30k import load_multi30k as load_multi30k
    from keras_transformer.documents import translate_document as translate_document
    from keras_transformer.errors import InputError as InputError
    from keras_transformer.evaluation import compare_systems as compare_systems
    from keras_transformer.evaluation import evaluate as evaluate
    from keras_transformer.generation import generate as generate
    from keras_transformer.machine import tune_process as tune_process
    from keras_transformer.model import Transformer as Transformer
    from keras_transformer.pretrained import import_pretrained as import_pretrained
    from keras_transformer.text.tokenizer import Tokenizer as Tokenizer
    from keras_transformer.training.run import train as train
    from keras_transformer.translator import Translator as Translator
else:
    __all__ = [*_PUBLIC, *_MODULES]

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return _import(name, name)
        if name in _PUBLIC:
            return getattr(_import(_PUBLIC[name], name), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def _import(module: str, name: str) -> object:
    """Under JAX or PyTorch, the package may have been installed without TensorFlow."""
    try:
        return importlib.import_module(f"{__name__}.{module}")
    except ModuleNotFoundError as error:
        if error.name not in ("tensorflow", "tensorflow_text"):
            raise
        from keras_transformer.errors import InputError

        raise InputError(
            f"`{name}` needs {error.name}, which is not installed. Install this package with its "
            "dependencies. Without them it has the layers, `Transformer` with `fit`, and `generate`."
        ) from None


def _is_command_starting() -> bool:
    """Whether this import comes from `python -m keras_transformer` or from the `keras-transformer` script."""
    is_run_as_module = sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] in (__name__, f"-m{__name__}")
    return is_run_as_module or ("keras_transformer_cli" in sys.modules and "keras" not in sys.modules)


# Importing the model registers every class with Keras, so that `.keras` files load. The command line does
# that later: it first makes its flags from `options`, and answers `--help` without loading TensorFlow.
if not _is_command_starting():
    importlib.import_module(f"{__name__}.model")
