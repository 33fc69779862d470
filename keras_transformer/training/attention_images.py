"""Heat maps of attention, for TensorBoard."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_transformer.errors import require
from keras_transformer.files import StrPath
from keras_transformer.plots.images import figure_bytes
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.training.events import EventFile
from keras_transformer.training.periodic import ModelCopy, Periodic


class AttentionImages(Periodic):
    """Translates each sentence, and draws the last layer's attention from the translation to the source.

    Args:
        log_dir: TensorBoard's folder. The images go to `attention` in it.
        every: the interval in steps. The default is after each epoch.

    Example:
        ```python
        images = callbacks.AttentionImages(tokenizer, ["A dog runs."], "logs")
        model.fit(dataset, epochs=5, callbacks=[images])
        ```
    """

    def __init__(
        self, tokenizer: Tokenizer, sentences: Sequence[str], log_dir: StrPath, *, every: int | None = None
    ) -> None:
        super().__init__(every)
        is_text = not isinstance(sentences, str) and all(
            isinstance(text, str) and text.strip() for text in sentences
        )
        require(is_text, "sentences", "a list of strings with text", sentences)
        self._sentences = list(sentences)
        self._log_dir = Path(log_dir)
        self._copy = ModelCopy(tokenizer)

    def on_train_begin(self, logs: Any = None) -> None:
        if self.is_chief:
            self._events = EventFile(self._log_dir / "attention", self.model.step)

    def on_interval(self) -> None:
        if not self.is_chief:
            return
        translator = self._copy.translator(self.model)
        for number, sentence in enumerate(self._sentences, 1):
            figure = translator.attention(sentence, beam_size=1).figure()
            self._events.add_image(self.model.step, f"attention/{number}", figure_bytes(figure, dpi=100))
