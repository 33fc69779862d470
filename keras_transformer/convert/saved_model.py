"""Writing a model as a numbered SavedModel that stock TF Serving can run."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_transformer.convert.agreement import check_agreement
from keras_transformer.convert.signatures import ServedModel
from keras_transformer.convert.warmup import write_warmup
from keras_transformer.engines.keras_engine import KerasEngine
from keras_transformer.engines.served_graph import ServedGraph
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, plain_name, publish, staging_folder
from keras_transformer.model.copies import plain_model, weights_of
from keras_transformer.search import Rule, Strategy
from keras_transformer.storage.export_folder import EXTRA, describe_export, is_version, versions, writing_to
from keras_transformer.storage.model_folder import Stored


def export(
    stored: Stored, folder: StrPath, rules: Sequence[Rule] = (), strategy: Strategy | None = None
) -> Path:
    """Write the next version in `folder`, and return its path. It appears only once it has been checked."""
    folder = Path(folder)
    check_destination(folder)
    if stored.options.temperature is not None:
        raise InputError("An export does not sample by default. Leave `temperature` to each request.")
    stored = stored._replace(model=plain_model(stored.model), others=tuple(map(plain_model, stored.others)))
    weights = weights_of(stored)
    if not all(np.isfinite(value).all() for value in weights.values()):
        raise InputError("The model has weights that are not finite, so it is not exported.")
    graph = ServedGraph(KerasEngine(stored.models), stored.tokenizer, stored.options, rules, strategy)

    with staging_folder(folder) as staging, plain_name(staging) as for_tensorflow:
        module = ServedModel(stored, graph)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        with writing_to(folder):
            tf.saved_model.save(module, for_tensorflow, module.signature_functions(), options)
            describe_export(staging, stored, weights)
            write_warmup(Path(for_tensorflow, EXTRA), folder.resolve().name)
        check_agreement(Path(for_tensorflow), graph)

        for number in itertools.count(max(versions(folder), default=0) + 1):
            try:
                publish(staging, folder / str(number))
                break
            except OSError:
                if not (folder / str(number)).exists():  # Otherwise another export has just taken it.
                    raise
    return folder / str(number)


def check_destination(folder: Path) -> None:
    """Refuse a place that cannot take a new version."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file; an export needs a folder.")
    if is_version(folder):
        raise InputError(f"{folder} is one version of an export. Export to the folder that holds it.")
