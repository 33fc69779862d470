"""What each element of HTML and XLIFF means for the text around it.

This is the one table of markup. A document is divided into passages by it (`formats/`), and the tags within a
text are protected by it (`protection/`). Names are in lower case. An element that is in no set, such as a
custom one, stands within a sentence and holds text.
"""

from collections.abc import Iterable


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def any_of(names: Iterable[str]) -> str:
    """A pattern, for `re` and RE2 alike, that matches one of the names. It is the same in every process."""
    return f"(?:{'|'.join(sorted(names, key=lambda name: (-len(name), name)))})"


# HTML.

# No sentence runs across the start or the end of a block.
BLOCK_ELEMENTS = _names("""
    address article aside audio base blockquote body button canvas caption center col colgroup datalist dd
    details dialog div dl dt fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hgroup hr
    html iframe legend li link main menu meta nav noscript object ol optgroup option p pre script search
    section select style summary table tbody td template textarea tfoot th thead title tr ul video
""")
# A line break ends a sentence too, but not the passage that it is in.
BREAK_ELEMENTS = _names("br")
# These only style words. `<b>` is a tag even in a text that never closes it, whereas `<Enter>` is a word.
INLINE_ELEMENTS = _names("a b em font i mark s small span strong sub sup u")
# These have no content and no end tag.
VOID_ELEMENTS = _names("area base br col embed hr img input link meta source track wbr")
# The void elements that take the place of a word in a sentence.
WORD_ELEMENTS = _names("img input")
# What these hold is never translated: code, or the pronunciation of a word.
CODE_ELEMENTS = _names("code kbd math pre rp rt samp script style svg textarea tt var")
# A row of these with no words between them is not a sentence: links in a menu, or XLIFF's segments.
SEPARATE_ELEMENTS = _names("a label mrk")
# The values of these attributes are text for a reader.
TEXT_ATTRIBUTES = _names("alt aria-label placeholder title")

# XLIFF and TMX, whose inline codes stand for the markup of another document.

# These enclose text that is translated.
XLIFF_INLINE_ELEMENTS = _names("g")
# These stand for a variable, or for another thing that has no end.
XLIFF_PLACEHOLDERS = _names("ph x")
# These start and end a span without enclosing it. In HTML, `em` is emphasis; here it has a `startRef`.
XLIFF_STARTS = _names("bpt bx sc sm")
XLIFF_ENDS = _names("ec em ept ex")
# What these hold is the other document's markup, which is never translated.
XLIFF_CODE_ELEMENTS = _names("bpt ept it ph ut")
# All inline codes. `cp` spells a control character.
XLIFF_CODES = XLIFF_PLACEHOLDERS | XLIFF_STARTS | XLIFF_ENDS | XLIFF_CODE_ELEMENTS | {"cp"}
# In a corpus, a code that stands for one of these elements of HTML or of an office file becomes a space.
SPACING_ELEMENTS = _names("br cr div h1 h2 h3 h4 h5 h6 hr lb li line-break p tab td th tr")
