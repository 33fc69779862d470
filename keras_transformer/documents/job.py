"""One pass over a document: what a format asks to have translated, and what it gets back."""

import dataclasses
import itertools

from keras_transformer.data.readers.languages import is_same_language
from keras_transformer.documents.memory import Memory
from keras_transformer.documents.pieces import (
    Code,
    Node,
    Piece,
    Span,
    flatten,
    has_letters,
    joined,
    nest,
    spelled,
    split_margins,
)
from keras_transformer.documents.segments import BrokenTranslation, Segment, cleaned
from keras_transformer.errors import InputError

# A row of these with no words between them is not a sentence: links in a menu, or XLIFF's segments.
_SEPARATE_SPANS = {"a", "label", "mrk"}


@dataclasses.dataclass
class Job:
    """A text that is not in `translations` comes back as it is, so a first pass only fills `requests`."""

    name: str
    target_language: str | None = None
    memory: Memory = dataclasses.field(default_factory=Memory)
    translations: dict[str, str] = dataclasses.field(default_factory=dict)
    requests: dict[str, list[int]] = dataclasses.field(default_factory=dict)  # The lines of each text.
    warnings: list[tuple[int, str]] = dataclasses.field(default_factory=list)

    def translate(self, pieces: list[Piece], line: int, *, is_wrapped: bool = False) -> list[Piece] | None:
        """The translation of a passage, with all its codes, or None and a warning if there is no sound one.

        Args:
            is_wrapped: Line breaks within the passage only wrap it, and count as spaces.
        """
        try:
            return joined(self._translate(nest(pieces), line, is_wrapped))
        except BrokenTranslation as error:
            self.warn(line, f"left untranslated, because {error}.")
            return None

    def warn(self, line: int, message: str) -> None:
        self.warnings.append((line, message))

    def require_target_language(self, stated: str | None) -> None:
        """Refuse to fill a document that is meant for another language."""
        if stated and self.target_language and not is_same_language(stated, self.target_language):
            raise InputError(
                f"{self.name} is for translations into {stated!r}, but the target language is "
                f"{self.target_language!r}. Change the language in the file, or --target-language."
            )

    def _translate(self, nodes: list[Node], line: int, is_wrapped: bool) -> list[Piece]:
        if not has_letters(nodes):
            return flatten(nodes)
        before, words, after = split_margins(nodes)
        if recalled := self.memory.recall(flatten(words)):
            source = spelled(flatten(words))
            pieces = [
                cleaned(each, source, is_wrapped) if isinstance(each, str) else each for each in recalled
            ]
        else:
            pieces = self._translate_words(words, line, is_wrapped)
        return [*flatten(before), *pieces, *flatten(after)]

    def _translate_words(self, nodes: list[Node], line: int, is_wrapped: bool) -> list[Piece]:
        if any(map(_is_break, nodes)):
            lines = (list(group) for _, group in itertools.groupby(nodes, _is_break))
            return [piece for part in lines for piece in self._translate(part, line, is_wrapped)]
        if _are_separate_spans(nodes):
            return flatten(
                node._replace(children=[*self._translate(node.children, line, is_wrapped)])
                if isinstance(node, Span)
                else node
                for node in nodes
            )
        segment = Segment(nodes, is_wrapped)
        self.requests.setdefault(segment.text, []).append(line)
        translation = self.translations.get(segment.text, segment.text)
        return flatten(nodes) if translation == segment.text else segment.decode(translation)


def _is_break(node: Node) -> bool:
    return isinstance(node, Code) and node.role == "break"


def _are_separate_spans(nodes: list[Node]) -> bool:
    """Whether one span holds the whole passage, or its words are all in spans that stand by themselves."""
    return (len(nodes) == 1 and isinstance(nodes[0], Span)) or all(
        isinstance(node, Span) and node.start.name in _SEPARATE_SPANS for node in nodes if has_letters([node])
    )
