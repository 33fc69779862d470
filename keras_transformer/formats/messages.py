"""The syntax within a program's messages: the directives of format strings, and menu keys.

A gettext entry names its syntax in a flag. Directives become codes, and escapes become the text that they
stand for, so that the model sees a sentence:

    #, java-format    "Can''t open {0}"   ->   ["Can't open ", Code("{0}")]
"""

import collections
import re
from collections.abc import Iterable
from typing import NamedTuple, TypeGuard

from keras_transformer.formats.passages import BrokenTranslation, Code, Piece, joined


class _Syntax(NamedTuple):
    directive: str  # A pattern, like `positional`.
    doubled: str = ""  # The characters that are written twice to stand for themselves.
    positional: str = ""  # Matches the start of a directive that takes the next argument, whichever that is.
    can_number: bool = False  # `%2$s` takes the second argument.


# Each repetition has a bound, or ends where the next directive could start, so no search is quadratic.
_WIDTH = r"(?:\d{1,9}|\*(?:\d{1,9}\$)?)?"
_PRINTF = rf"(?:\d{{1,9}}\$)?[-+ 0#'I]{{0,9}}{_WIDTH}(?:\.{_WIDTH})?"
_UNNUMBERED = r"%(?!\d+\$|[(<{]\w+[)>}]|m)"
_BRACES = r"\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\}"
_C = _Syntax(rf"%{_PRINTF}(?:<PRI\w+>|(?:hh|ll|[hlLqjzt])?[A-Za-z@])", "%", r"%(?!\d+\$|m)", can_number=True)
_TILDE = _Syntax(r"~(?:[-+\d,vV#]|'.){0,40}[:@]{0,2}(?:/[\w:-]+/|\n[ \t]*|[^\s\d~])", "~", "~")
_QT = _Syntax(r"%L?(?:\d\d?|n)")
_SYNTAXES = {
    **dict.fromkeys(["c", "objc", "awk", "javascript", "perl", "tcl"], _C),
    **dict.fromkeys(["elisp", "librep", "lua"], _C._replace(can_number=False)),
    **dict.fromkeys(["lisp", "scheme"], _TILDE),
    **dict.fromkeys(["qt", "qt-plural", "kde", "kde-kuit"], _QT),
    **dict.fromkeys(["smalltalk", "ycp"], _Syntax(r"%[1-9]", "%")),
    **dict.fromkeys(["python-brace", "csharp", "c++", "rust"], _Syntax(_BRACES, "{}", r"\{[!:}]")),
    "python": _Syntax(rf"%(?:\([^()%]*\))?{_PRINTF}[hlL]?[A-Za-z]", "%", r"%(?!\()"),
    "php": _C._replace(directive=r"%(?:\d{1,9}\$)?(?:[-+ 0]|'.){0,9}\d{0,9}(?:\.\d{1,9})?l?[A-Za-z]"),
    "ruby": _Syntax(rf"%(?:\{{\w+\}}|(?:<\w+>)?{_PRINTF}(?:<\w+>)?[A-Za-z])", "%", _UNNUMBERED),
    "boost": _Syntax(rf"%\d{{1,9}}%|%\|[^|%]*\||{_C.directive}", "%", r"%(?!\|?\d+[$%])"),
    # Between apostrophes, Java takes braces for text.
    "java": _Syntax(rf"{_BRACES}|'[{{}}][^']{{0,200}}'", "'"),
    "java-printf": _Syntax(
        r"%(?:\d{1,9}\$)?[-+ 0#,(<]{0,9}\d{0,9}(?:\.\d{1,9})?[tT]?[A-Za-z]", "%", r"%(?!\d+\$|n)"
    ),
    "perl-brace": _Syntax(r"\{[A-Za-z_]\w*\}"),
    "sh": _Syntax(r"\$(?a:[A-Za-z_]\w*|\{[A-Za-z_]\w*\})"),
}

# The directives that print a number, as far as their type or their name shows it.
_COUNT = re.compile(r"^%.*[diuf]$|^%L?n$|<PRI[diu]|^~.*[DdRr]$|^\{.*(?:count|num|:[\d.,]{0,9}[df]\})")

_CHOICE = re.compile(r"\{[^{},]*,\s*(?:choice|plural|select|selectordinal)\s*,(.*)\}", re.DOTALL)

# A key is marked before a letter or a digit. `&amp;` is an entity.
_AMPERSAND_KEY = re.compile(r"&(?!#?\w+;)(?=[^\W_])")
# `file_name`, `LC_ALL`, `_ready()` and `my_notes.txt` are names, in which an underscore marks nothing.
_NAME = re.compile(r"\b(?:[a-z]{3,}_[a-z]{2,}\b|[A-Z\d]{2,}_[A-Z\d]+\b|[^\W_]*_[^\W_]+(?:\(|\.\w))")
_UNDERSCORE_LABEL = re.compile(r"\b(?:_[A-Z][a-z]|[A-Z][a-z]?_[a-z]+\b)")


def menu_key_marker(messages: Iterable[str]) -> str:
    """`_` for a catalog with labels such as `_Open` and `E_xit`, as GTK has them, and otherwise `&`."""
    counts = collections.Counter[str]()
    for message in messages:
        counts["&"] += bool(_AMPERSAND_KEY.search(message))
        counts["_"] += _has_key(message, "_") and bool(_UNDERSCORE_LABEL.search(message))
    return "_" if counts["_"] > counts["&"] else "&"


def _has_key(text: str, marker: str) -> bool:
    return text.count(marker) == 1 and text.partition(marker)[2][:1].isalnum() and not _NAME.search(text)


class MessageSyntax:
    """Takes a message apart for the translator, and puts its translation together.

    Args:
        flags: The entry's flags, such as `c-format`.
        marker: What the catalog writes before a menu key. The translator knows only `&`.
    """

    def __init__(self, flags: Iterable[str], marker: str = "&") -> None:
        names = (flag.removeprefix("possible-").removesuffix("-format") for flag in flags)
        self._syntaxes = [_SYNTAXES[name] for name in dict.fromkeys(names) if name in _SYNTAXES]
        self._doubled = "".join(sorted({each for syntax in self._syntaxes for each in syntax.doubled}))
        escapes = [re.escape(character * 2) for character in self._doubled]
        patterns = [*escapes, *(syntax.directive for syntax in self._syntaxes)]
        self._pattern = re.compile(f"({'|'.join(patterns) or '(?!)'})")
        self._marker = marker

    def directives(self, message: str) -> list[str]:
        codes = [piece.spelling for piece in self._split(message) if isinstance(piece, Code)]
        return [code for code in codes if not code.startswith("'")]  # Java's quoted braces are text.

    def has_words_in_choice(self, message: str) -> bool:
        """Whether a directive holds prose, as Java's `{0,choice,0#no files|1#one file}` does."""
        choices = filter(None, map(_CHOICE.fullmatch, self.directives(message)))
        return any(any(map(str.isalpha, re.sub(_BRACES, "", choice[1]))) for choice in choices)

    def has_same_directives(self, source: str, translation: str) -> bool:
        """Whether a program can give both the same arguments."""
        old, new = self.directives(source), self.directives(translation)
        if new != old and self._can_number(old) and not any(map(self._is_positional, new)):
            old = [f"%{number}${directive[1:]}" for number, directive in enumerate(old, 1)]
        in_order = [list(filter(self._is_positional, directives)) for directives in (old, new)]
        return sorted(old) == sorted(new) and in_order[0] == in_order[1]

    def escaped(self, message: str) -> str:
        """The same message, with each character doubled that must be and is not."""
        return self._spelled(self._split(message))

    def pieces(self, message: str, is_singular: bool = False) -> list[Piece]:
        """The text and the codes of a message. If a singular has just one count, that is marked as 1."""
        pieces = self._split(message)
        counts = [piece for piece in pieces if isinstance(piece, Code) and piece.is_count]
        if is_singular and len(counts) == 1:
            pieces[pieces.index(counts[0])] = counts[0]._replace(is_one=True)
        if self._marker == "&":
            return pieces
        has_key = _has_key(_text(pieces), self._marker)
        result: list[Piece] = []
        for piece in pieces:
            if isinstance(piece, Code):
                result.append(piece)
                continue
            # Here the `&` of `R&D` marks nothing, so the word is hidden from the translator.
            for index, part in enumerate(re.split(rf"(\b\w+{_AMPERSAND_KEY.pattern}\w+)", piece)):
                is_kept = index % 2 == 1
                result.append(Code(part, "word") if is_kept else part.replace(self._marker, "&", has_key))
        return result

    def message(self, translation: list[Piece], source: str) -> str:
        """A translation of `source` as the catalog writes it. Raises `BrokenTranslation` if it is unsound."""
        if self._marker != "&" and _has_key(_text(self._split(source)), self._marker):
            translation = [
                _AMPERSAND_KEY.sub(lambda _: self._marker, piece) if isinstance(piece, str) else piece
                for piece in translation
            ]
        order = [int(piece.name) for piece in translation if self._takes_next_argument(piece)]
        if order != sorted(order):
            if not self._can_number(self.directives(source)):
                raise BrokenTranslation("the translation changes the order of directives that have no names")
            translation = [
                piece._replace(spelling=f"%{piece.name}${piece.spelling[1:]}")
                if isinstance(piece, Code) and piece.name
                else piece
                for piece in translation
            ]
        message = self._spelled(translation)
        if not self.has_same_directives(source, message):
            raise BrokenTranslation("the translation does not have the directives of its source")
        return message

    def _split(self, message: str) -> list[Piece]:
        """The name of each code is its number, from 1."""
        pieces: list[Piece] = []
        count = 0
        for index, part in enumerate(self._pattern.split(message)):
            if index % 2 == 0:
                pieces.append(part)
            elif part[0] in self._doubled and part == part[0] * 2:
                pieces.append(part[0])
            else:
                pieces.append(Code(part, "word", str(count := count + 1), is_count=bool(_COUNT.search(part))))
        return joined(pieces)

    def _spelled(self, pieces: list[Piece]) -> str:
        return "".join(self._escape(each) if isinstance(each, str) else each.spelling for each in pieces)

    def _escape(self, text: str) -> str:
        text = text.translate({ord(character): character * 2 for character in self._doubled})
        return re.sub(r"[{}](?:'*[{}])*", r"'\g<0>'", text) if "'" in self._doubled else text

    def _takes_next_argument(self, piece: Piece) -> TypeGuard[Code]:
        return isinstance(piece, Code) and bool(piece.name) and self._is_positional(piece.spelling)

    def _is_positional(self, directive: str) -> bool:
        return any(syntax.positional and re.match(syntax.positional, directive) for syntax in self._syntaxes)

    def _can_number(self, directives: list[str]) -> bool:
        """Whether each directive takes one argument, and may be given its number."""
        return all(syntax.can_number for syntax in self._syntaxes) and all(
            self._is_positional(directive) and "*" not in directive for directive in directives
        )


def _text(pieces: list[Piece]) -> str:
    return " ".join(piece for piece in pieces if isinstance(piece, str))
