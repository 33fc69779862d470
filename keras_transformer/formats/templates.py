"""The tags of template languages within HTML and Markdown: Jinja, Django, Liquid, Hugo, PHP and their kin.

A site runs its template language first, so a tag may stand anywhere and hold anything:

    <a {% if size>3 %}class="big"{% endif %}>          [the manual]({{< ref "manual.md" >}})

`hide` therefore spells each tag as one word that means nothing to the parser of HTML or Markdown, and
`reveal` gives its bytes back. The word is made of lone surrogates, which no decoded file holds and which are
removed from every translation, so nothing else can be taken for one.
"""

import re
from collections.abc import Iterator

from keras_transformer.formats.passages import Code, Piece

# What a site's generator reads before the page: YAML, TOML, JSON, or a paragraph of fields with a title.
_FRONT_MATTER = re.compile(
    r"""\n*+ (?: --- [ \t]*\n (?: \n+(?=[\w-]+:\s) | (?!\n) ) .*? ^(?:---|\.\.\.)
               | \+\+\+ [ \t]*\n .*? ^\+\+\+
               | \{\n \s*+ " .*? ^\}
               | (?= (?:[^\n]++\n)*? (?i:title): ) [\w-]++:[^\n]*+ (?: \n (?:[\w-]++:|[ ]{4}) [^\n]*+ )++
             ) [ \t]*$""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)


def split_front_matter(text: str) -> tuple[str, str]:
    end = match.end() if (match := _FRONT_MATTER.match(text)) else 0
    return text[:end], text[end:]


# Finding tags. No pattern looks past the next tag's start and then starts again, so the time is linear.

_STRING = r""" "[^"\n]*" | (?<!\w)'[^'\n]*' | (?<=[ =(])`[^`]+` """
_ITEM = rf"{_STRING} | [^{{}}`]"
_DICTIONARY = rf"\{{(?![{{%]) (?: {_ITEM} | " * 8 + "(?!)" + r" )*+ \}" * 8  # One may hold another.
# A tag that reaches one of these was never closed. It must not swallow the start or the end of code.
_NO_BORDER = r"(?! ` | ~~~ | </[a-z] | <script | <style )"
_BRACES = rf"""
    \{{\{{!-- (?: (?! \{{\{{!-- | --\}}\}} ) . )*+ --\}}\}}
  | \{{\{{ [{{<]? (?: {_STRING} | {_DICTIONARY} | {_NO_BORDER} [^{{}}] )*+ (?: \}}\}}\}}? | (?P<unclosed>) )
  | \{{% (?: {_STRING} | {_NO_BORDER} (?! \{{% | %\}} ) . )*+ (?: %\}} | (?P<unclosed_statement>) )
  | \{{\# (?: (?! \{{\# | \#\}} | ``` ) . )*+ \#\}}
  | <% (?: (?! <% | %> | ` ) . )*+ %>
"""
# A string or a block comment may hold `?>`, and the last statement of a file needs none.
_PHP = r"""
    <\?(?!xml) (?: "(?:[^"\\]|\\.)*+"? | '(?:[^'\\]|\\.)*+'? | /\*.*?(?:\*/|\Z)
                 | <<<[ ]*['"]?(?P<heredoc>\w++) .*? (?:\n[ \t]*+(?P=heredoc)\b|\Z)
                 | (?://|\#) (?:(?!\?>)[^\n])*+ | (?!\?>). )*+ (?:\?>)?
"""
# In Markdown, PHP that is not closed is an example within code.
_CLOSED_PHP = r"<\?(?:php|=) (?: (?! <\? | \?> | ` | ~~~ ) . )*+ \?>"
IN_HTML = re.compile(f"{_BRACES} | {_PHP}", re.VERBOSE | re.DOTALL)
IN_MARKDOWN = re.compile(f"{_BRACES} | {_CLOSED_PHP}", re.VERBOSE | re.DOTALL)

# What stands between such a tag and its end tag is no prose, as in `{% highlight c %}...{% endhighlight %}`.
_NAMED_TAG = re.compile(r"(?:\{%[-+]?|\{\{[<%])\s*+(?P<end>end|/\s*+)?(?P<name>[\w-]+)")
_AROUND_CODE = re.compile(
    r"""(?: code(?:block|-toggle)? | comment | highlight | javascript | schema | style(?:sheet)?
          | katex | latex | math | chart | goat | graphviz | mermaid | plantuml ) (?![\w-])
      | text \s+ [a-z] | [\w-]++ \s [^\n]*? \bcodelang=                    # An example in a named language.
      | (?:block|capture|set) \s++ \w*? (?i:class|classes|css|js|script|style|url) \s*+ -?%\}""",
    re.VERBOSE,
)


def _find_tags(text: str, syntax: re.Pattern[str]) -> list[tuple[int, int]]:
    """The start and the end of each tag. Two tags around code count as one, together with that code."""
    tags: list[tuple[int, int]] = []
    opened: dict[str, int] = {}  # Where the code of each name started.
    for match in syntax.finditer(text):
        if match.lastgroup in ("unclosed", "unclosed_statement"):
            continue
        start, end = match.span()
        is_quoted = text[start - 1 : start] == "`"
        if not is_quoted and (border := _NAMED_TAG.match(match[0])):
            if not border["end"]:
                if _AROUND_CODE.match(match[0], border.start("name")):
                    opened[border["name"]] = start
            elif border["name"] in opened:
                start, opened = opened[border["name"]], {}
                while tags and tags[-1][0] >= start:
                    tags.pop()
        tags.append((start, end))
    return tags


# Hiding them. A hidden tag is U+D800, and then U+DC00 plus each of its bytes.

HIDDEN = "\ud800[\udc00-\udcff]++"
_HIDING = {byte: 0xDC00 + byte for byte in range(256)}
_REVEALING = {hidden: byte for byte, hidden in _HIDING.items()}


def hide(text: str, syntax: re.Pattern[str]) -> str:
    """The text with each tag as one word. `syntax` is `IN_HTML` or `IN_MARKDOWN`."""
    parts, position = [], 0
    for start, end in _find_tags(text, syntax):
        parts += [
            text[position:start],
            "\ud800",
            text[start:end].encode().decode("latin-1").translate(_HIDING),
        ]
        position = end
    return "".join(parts) + text[position:]


def reveal(text: str) -> str:
    return re.sub(HIDDEN, lambda tag: tag[0][1:].translate(_REVEALING).encode("latin-1").decode(), text)


def count_line_ends(text: str) -> int:
    """How many lines end within the text, also within its hidden tags."""
    return text.count("\n") + text.count("\n".translate(_HIDING))


# What they are to a sentence.

_COMMENT = re.compile(r"\{#|<%#|\{\{-?\s*(?:!|/\*)|\{%-?\s*comment")
_SHORTCODE = re.compile(r"\{\{[<%]")
_VALUE = re.compile(
    r"\{\{(?![-~]?\s*+(?:[#/^]|(?:block|define|else|end|if|range|with)\b))"
    r"|\{%-?\s*(?:cite|link|now|post_url|static|trans|translate|url)\s++[^-%]|<[?%]=|<\?php\s+echo\b"
)
# The name of an element may come from the template too, as in `<{{ name }} class="big">`.
_TAG = re.compile(f"(</?{HIDDEN}[^<>]*>|{HIDDEN})")


def split(text: str) -> Iterator[Piece]:
    """The text between the hidden tags, and a code for each tag, which spells it as the file does.

    A value is a word of its sentence. A statement, such as `{% else %}`, is a break, since no word may move
    from one branch or loop into another.
    """
    for index, part in enumerate(_TAG.split(text)):
        tag = reveal(part)
        if index % 2 == 0:
            yield from filter(None, [part])
        elif _COMMENT.match(tag) or _SHORTCODE.match(tag):
            yield Code(tag, "mark")
        else:
            yield Code(tag, "word" if _VALUE.match(tag) else "break")
