"""This package, as its users run it."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Only the other contenders need these, but TensorFlow and Keras would load them, at a cost in memory.
sys.modules.update(dict.fromkeys(("jax", "scipy")))  # type: ignore[arg-type]
import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

from benchmarks.speed import workloads  # noqa: E402
from keras_transformer import Tokenizer, Transformer, Translator, make_dataset  # noqa: E402
from keras_transformer.options.search import SearchOptions  # noqa: E402


def train(folder: str, size: str, steps: int, recipe: str = "paper") -> Callable[[], float]:
    tokenizer = Tokenizer.load(Path(folder, "tokenizer"))
    dataset = make_dataset(workloads.load(folder, "train"), tokenizer, batch_tokens=workloads.BATCH_TOKENS)
    model = Transformer.from_preset(size, tokenizer.vocabulary_size, dropout=workloads.DROPOUT, recipe=recipe)
    model.compile()

    def work() -> float:
        tokens = []
        count = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: tokens.append(model.last_step().tokens)
        )
        model.fit(dataset, steps_per_epoch=steps, callbacks=[count], verbose=0)
        return sum(tokens)

    return work


_load = functools.lru_cache(2)(Translator.load)
_load_saved_model = functools.cache(tf.saved_model.load)


@functools.cache
def _trace_text_handling(translator: Translator) -> None:
    translator.translate(workloads.HARD_TEXTS, **workloads.DEFAULT_TEXT)


def translate(path: str, **settings: Any) -> Callable[[], list[str]]:
    options = {name: settings.pop(name) for name in SearchOptions.among(settings)}
    translator = _load(path, engine="graph", **workloads.PLAIN_TEXT)  # So the warm-up does the tracing.
    if options.get("protect"):
        _trace_text_handling(translator)
    return workloads.translating(
        lambda texts: [best.translation for (best,) in translator.translate_nbest(texts, 1, **options)],
        **settings,
    )


def saved_model(path: str, **settings: Any) -> Callable[[], list[str]]:
    """The search options among `settings` were stored in the export."""
    signature = _load_saved_model(str(Path(path, "1"))).signatures["translate"]
    return workloads.translating(
        lambda texts: [text.decode() for text in signature(text=tf.constant(texts))["translation"].numpy()],
        **{name: value for name, value in settings.items() if name not in SearchOptions.among(settings)},
    )
