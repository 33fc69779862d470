"""The folder of a LiteRT export: the converted model, the tokenizer, and the options of the search."""

from pathlib import Path

from keras_transformer.engines.litert import import_litert
from keras_transformer.engines.litert_session import LiteModel
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath
from keras_transformer.manifests import read_versioned, write_versioned
from keras_transformer.options.search import SearchOptions
from keras_transformer.storage.model_folder import options_as_fields, options_from_fields
from keras_transformer.text.tokenizer import Tokenizer

FORMAT_VERSION = 1
MANIFEST, MODEL_FILE = "litert.json", "model.tflite"
LIMITS = (
    "It translates and scores by itself, but holds no Keras model to train, save, export, draw or put into "
    "an ensemble. For those, use the model from which it was exported."
)


def is_litert_folder(path: StrPath) -> bool:
    return Path(path, MANIFEST).exists() or Path(path, MODEL_FILE).exists()


def save_litert_folder(folder: Path, model: LiteModel, tokenizer: Tokenizer, options: SearchOptions) -> None:
    """Write into `folder`, which the caller stages."""
    tokenizer.save(folder)
    fields = {
        "model": {name: value for name, value in vars(model).items() if name != "content"},
        # A program without this package finds the special tokens here.
        "tokens": {
            name: getattr(tokenizer, name) for name in ("prefix_ids", "start_id", "end_id", "banned_ids")
        },
        "search": options_as_fields(options),
    }
    write_versioned(folder, MANIFEST, FORMAT_VERSION, fields, {MODEL_FILE: model.content})


def load_litert_folder(folder: Path) -> tuple[LiteModel, Tokenizer, SearchOptions]:
    fields, files = read_versioned(folder, MANIFEST, FORMAT_VERSION)
    tokenizer = Tokenizer.load(folder)
    try:
        model = LiteModel(files[MODEL_FILE], **fields["model"])
        options = options_from_fields(fields["search"])
        if (model.vocabulary_size, model.padding_id) != (tokenizer.vocabulary_size, tokenizer.padding_id):
            raise ValueError("the model does not match the tokenizer")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged: {error}") from error
    if not _has_only_builtin_ops(model.content):
        raise InputError(f"{folder / MODEL_FILE} is not a model that consists of LiteRT's own ops.")
    return model, tokenizer, options


def _has_only_builtin_ops(content: bytes) -> bool:
    """Those only compute. A custom op may be one of TensorFlow's, and some of these write files."""
    import_litert()
    from ai_edge_litert.schema_py_generated import Model

    if not Model.ModelBufferHasIdentifier(content, 0):
        return False
    model = Model.GetRootAs(content)
    return not any(model.OperatorCodes(index).CustomCode() for index in range(model.OperatorCodesLength()))
