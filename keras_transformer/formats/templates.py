"""The tags of template languages within HTML and Markdown: Jinja, Liquid, Hugo, PHP, Blade and their kin.

A site runs its template language first, so a tag may stand anywhere and hold anything:

    <a {% if size>3 %}class="big"{% endif %}>          [the manual]({{< ref "manual.md" >}})

`hide` therefore spells each tag as one word that means nothing to the parser of HTML or Markdown, and
`reveal` gives its bytes back. The word is made of lone surrogates, which no decoded file holds and which are
removed from every translation, so nothing else can be taken for one.
"""

import itertools
import re
from collections.abc import Iterable, Iterator

from keras_transformer.formats.passages import Code, Piece
from keras_transformer.markup import BLOCK_ELEMENTS, CODE_ELEMENTS, any_of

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
    \{{\{{!?-- (?: (?! \{{\{{!?-- | --\}}\}} ) . )*+ --\}}\}}
  | \{{\{{-?\s*+/\* (?: (?! /\* | \*/ ) . )*+ \*/ \s*+ -?\}}\}}
  | \{{\{{ [{{<]? (?: {_STRING} | {_DICTIONARY} | {_NO_BORDER} [^{{}}] )*+ (?: \}}\}}\}}? | (?P<unclosed>) )
  | \{{% (?: {_STRING} | {_NO_BORDER} (?! \{{% | %\}} ) . )*+ (?: %\}} | (?P<unclosed_statement>) )
  | \{{\# (?: (?! \{{\# | \#\}} | ``` ) . )*+ \#\}}
"""


def _between(start: str, end: str, never: str = "(?!)") -> str:
    return rf"{start} (?: (?! {start} | {end} | {never} ) . )*+ {end}"


def _nested(start: str, end: str) -> str:
    """What follows an opening bracket, up to the one that closes it. It stops short at a tag of HTML."""
    item = rf"{_CODE_STRING} | \\. | {_NO_TAG} [^{start}{end}]"
    return rf"(?: {item} | {start} " * 12 + "(?!)" + rf" {end}? )*+" * 12


_NO_TAG = r"(?! </?[A-Za-z][\w-]*+ (?: \s*+/?> | \s++[\w:-]++= ) | <!-- | --> )"
_IN_STRING = r"\\. | (?! </script | </style | --> )"
_CODE_STRING = rf""" "(?:{_IN_STRING} [^"\n])*+" | (?<!\w)'(?:{_IN_STRING} [^'\n])*+'
                   | `(?:{_IN_STRING} [^`])*+` """
_ARGUMENTS = _nested(r"\(", r"\)")
_NAME_OF_CODE = r"\w*? (?i:class|classes|css|js|scripts?|styles?|url)"
_DELIMITED = [
    _between("<%--", "--%>"),  # JSP.
    _between(r"\{!!", r"!!\}"),  # Blade.
    _between(r"(?<![^\n])[ \t]*+@php[ \t]*+\n", "@endphp"),
    _between(r"(?<!\w)@php\b(?![ ]*\()", "@endphp"),
    _between(
        rf"""@(?:section|push) [ ]? \( ['"] {_NAME_OF_CODE} ['"] \)""", r"@(?:endsection|endpush|stop|show)\b"
    ),
    _between(r"(?<!\w)@\*", r"\*@"),  # Razor.
    _between(r"\{\*(?![\w-]++:)", r"\*\}"),  # Smarty.
    _between(r"\{php\}", r"\{/php\}"),
    _between(r"[<\[]\#--", r"--[>\]]"),  # FreeMarker.
    _between(r"\#\*(?=\s)", r"\*\#"),  # Velocity.
    _between(r"\[%", r"%\]", never="</script"),  # Template Toolkit.
    _between(r"\[[\[(](?=[^\[\]\n]{0,80}?[$*\#@~]\{)", r"[\])]\]", never="</"),  # Thymeleaf.
    # Mako's elements, which end as those of HTML do, and then ERB, EJS, ASP and JSP.
    r"""</%[\w:]++> | <%[\w:]++ (?: \s++ \w++ = (?:"[^"]*+"|'[^']*+') )*+ \s*+ /?>""",
    _between("<%", "%>"),
]
# These take their line: the directives of Razor, the statements of Mako, and comments.
_LINE = r"""
    (?<![^\n]) [ \t]*+
    (?: @(?: model | using | inject | inherits | implements | layout | namespace | rendermode | typeparam
           | (?:add|remove)TagHelper ) [ ]++ (?=[A-Z*]|\w++\.\w|(?:dynamic|int|static|string)\b)
      | @(?:page|attribute) [ ]++ ["\[]
      | %[ ]*+ (?: if | elif | else | for | while | try | except | finally | with | end\w* ) \b
      | \#\#
    ) (?: (?!</|-->) [^\n] )*+
"""
# A string or a block comment may hold `?>`, and the last statement of a file needs none.
_PHP = r"""
    <\?(?!xml) (?: "(?:[^"\\]|\\.)*+"? | '(?:[^'\\]|\\.)*+'? | /\*.*?(?:\*/|\Z)
                 | <<<[ ]*['"]?(?P<heredoc>\w++) .*? (?:\n[ \t]*+(?P=heredoc)\b|\Z)
                 | (?://|\#) (?:(?!\?>)[^\n])*+ | (?!\?>). )*+ (?:\?>)?
"""
# In Markdown, PHP that is not closed is an example within code.
_CLOSED_PHP = r"<\?(?:php|=) (?: (?! <\? | \?> | ` | ~~~ ) . )*+ \?>"
_CLOSED_ERB = r"<% (?: (?! <% | %> | ` ) . )*+ %>"
# A comment or a kept element that starts within a paragraph, and goes on after a blank line has ended that.
_NO_MARK = r"""(?! translate=["']?(?:no|yes) | notranslate )"""
_OVER_A_BLANK_LINE = rf"""
    (?<=[^\n`\\]) <!-- (?: (?! <!-- | --> | ` | ~~~ | \n[ \t>]*+\n ) . )*+
    \n (?: (?! <!-- | --> | ` | ~~~ ) . )*+ -->
  | (?: (?<=[^\n`\\]) < | (?<![^\n]) < (?!{any_of(BLOCK_ELEMENTS | {"math", "svg"})}\b) )
    (?= {any_of(CODE_ELEMENTS)}[\s>] | [^<>]*? (?: [ ]translate=["']?no | \bnotranslate ) )
    (?P<element>[\w-]++) [^<>]*+ >
    (?: {_NO_MARK} (?! </?(?P=element)\b | ` | ~~~ | \n[ \t>]*+\n ) . )*+
    \n (?: {_NO_MARK} (?! </?(?P=element)\b | ` | ~~~ ) . )*+ </(?P=element)>
"""


def _compiled(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.VERBOSE | re.DOTALL)


# Prose may look like the following, so they are sought afterwards, each in what the others have left.

# A name after a sign, as Blade, Razor and Velocity write it. A mention of a person looks the same, so it is a
# word of its sentence, and the brackets that follow it after a space are prose.
_KEYWORD = "(?:else[ ]?)?if | unless | isset | empty | for(?:each|else)? | while | switch | case | php"
_BLOCK_KEYWORD = (
    "if|else|for|foreach|while|switch|using|lock|defer|try|do|code|functions|(?:section|helper)[ ]\\w++"
)
_SIGNED = _compiled(
    r"https?://[^\s<>\"'@]{1,200}+ (?<=/) @[\w./-]*\w",
    r"(?<!\w) @let [ ]++ \w++ [ ]*+ = [^;@]*+ ;",
    rf"(?<!\w) @ (?:(?:{_BLOCK_KEYWORD}) \s*+)? \{{",
    rf"""(?: (?<!\w) @ (?: (?:{_KEYWORD}|using|lock|defer) \s*+ (?=\() | await[ ]\w++
                        | \w++ [ \t]++ (?= \( \s*+ (?: \$[a-z_] | \[ | ['"][^\s'"]++['"] ) )
                        | @?[^\W\d]\w*+ (?:::\w++)? | \ud800[\udc00-\udcff]++ )
           | @(?=\() | \$!?[A-Za-z_]\w*+
           | (?<!&) \# (?: (?:{_KEYWORD}|set|macro) [ ]*+ (?=\() | [a-z]\w*+ (?=\() | (?:else|end\w*+)\b )
         ) (?: \??\.[^\W\d]\w*+ | \[[^\[\]\n<>]*+\] | \( {_ARGUMENTS} \) )*+
         (?: (?P<unclosed> \( {_ARGUMENTS} ) | (?<=\)) \s*+ \{{ )?""",
)
# FreeMarker's directives, and Thymeleaf's within text.
_DIRECTIVE = _compiled(
    rf"""</?[\#@](?=[\w>]) (?: {_CODE_STRING} | \( {_ARGUMENTS} \)? | [^<>] )*+ (?: > | (?P<unclosed>) )""",
    rf"""\[ (?: /?[\#@][a-z] | \#[ ]th: | =[a-z] | /(?=\]) )
         (?: {_CODE_STRING} | \[[^\[\]]*+\] | [^\[\]<\n] )*+ (?: \] | (?P<unclosed_bracket>) )""",
)
# Whatever stands in braces, as in Svelte, Smarty, FreeMarker and JSP.
_EXPRESSION = _compiled(r"(?:\$!?|\#)? \{" + _nested(r"\{", r"\}") + r"(?: \} | (?P<unclosed>) )")

IN_HTML = (_compiled(_BRACES, _PHP, *_DELIMITED, _LINE), _DIRECTIVE, _SIGNED, _EXPRESSION)
IN_MARKDOWN = (_compiled(_BRACES, _CLOSED_ERB, _CLOSED_PHP), _compiled(_OVER_A_BLANK_LINE))
IN_HTML_OF_MARKDOWN = (_SIGNED, _EXPRESSION)

# What stands between such a tag and its end tag is no prose, as in `{% highlight c %}...{% endhighlight %}`.
_NAMED_TAG = re.compile(r"(?:\{%[-+]?|\{\{[<%])\s*+(?P<end>end|/\s*+)?(?P<name>[\w-]+)")
_AROUND_CODE = re.compile(
    rf"""(?: code(?:block|-toggle)? | comment | highlight | javascript | schema | style(?:sheet)?
          | katex | latex | math | chart | goat | graphviz | mermaid | plantuml ) (?![\w-])
      | text \s+ [a-z] | [\w-]++ \s [^\n]*? \bcodelang=                    # An example in a named language.
      | (?:block|capture|set) \s++ {_NAME_OF_CODE} \s*+ -?%\}}""",
    re.VERBOSE,
)


def _find_tags(text: str, syntax: re.Pattern[str]) -> list[tuple[int, int]]:
    """The start and the end of each tag. Two tags around code count as one, together with that code."""
    tags: list[tuple[int, int]] = []
    opened: dict[str, int] = {}  # Where the code of each name started.
    for match in syntax.finditer(text):
        if (match.lastgroup or "").startswith("unclosed"):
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


# Hiding them. A hidden tag is U+D800, and then U+DC00 plus each of its bytes. One that only the rest of
# its file shows to be a statement starts with U+D801.

HIDDEN = "[\ud800\ud801][\udc00-\udcff]++"
_HIDING = {byte: 0xDC00 + byte for byte in range(256)}
_REVEALING = {hidden: byte for byte, hidden in _HIDING.items()}


def hide(text: str, syntaxes: Iterable[re.Pattern[str]]) -> str:
    """The text with each tag as one word. `syntaxes` is `IN_HTML`, for example."""
    for syntax in syntaxes:
        parts, position, blocks = [], 0, _block_names(text)
        for start, end in _find_tags(text, syntax):
            tag = reveal(text[start:end])
            name = re.match(r"[@{](\w+)(?![\w.])", tag)
            lead = chr(0xD801 if name and name[1] in blocks else 0xD800)
            parts += [text[position:start], lead, tag.encode().decode("latin-1").translate(_HIDING)]
            position = end
        text = "".join(parts) + text[position:]
    return text


def _block_names(text: str) -> set[str]:
    """`@guest` is a statement and no mention if the file has `@endguest`, and `{a}` if it has `{/a}`."""
    names = set(re.findall(r"[@{](\w+)", text)) & set(re.findall(r"(?:@end|\{/)(\w+)", text))
    if not names and "@section" not in text:
        return names
    others = "append break continue csrf default else empty overwrite parent show stop"
    return {*others.split(), *(f"{prefix}{name}" for name in names for prefix in ("", "else", "end"))}


def reveal(text: str) -> str:
    return re.sub(HIDDEN, lambda tag: tag[0][1:].translate(_REVEALING).encode("latin-1").decode(), text)


def count_line_ends(text: str) -> int:
    """How many lines end within the text, also within its hidden tags."""
    return text.count("\n") + text.count("\n".translate(_HIDING))


# What they are to a sentence.

_COMMENT = re.compile(r"(?s)\{#.*#\}\Z|<%#|<[!%#]--|[@{#]\*|\{\{(?:--|-?\s*(?:!|/\*))|\{%-?\s*comment")
_SHORTCODE = re.compile(r"\{\{[<%]")
_VALUE = _compiled(
    r"\{\{ (?! [-~]?\s*+ (?: [\#/^] | (?:block|define|else|end|if|range|with)\b | \$\w++\s*+:?= ) )",
    r"\{%-?\s* (?:cite|link|now|post_url|static|trans|translate|url) \s++[^-%]",
    r"<[?%]= | <%-\s*+(?!if|else|end)[\w.]++\s*+-?%> | <\?php\s+echo\b",
    r"\{!! | \{@html | \$ | \#\{ | \[[\[(=] | \[%-?\s*+[a-z][\w.]*+\s*+-?%\] | https?: | <[a-z]",
    # In braces, a name with arguments is a statement, as in `{include file="a"}`.
    r"""\{ (?! [{%\#:/@] | \w*else\b | php\} | \w++\s++[\w$'"(!] )""",
    # After `@`, only a name with arguments is one, as in `@include('a')`.
    r"@ (?: (?:choice|json|lang|yield)\b | [A-Z(@] | \w++ (?![({\s]) | \{\{ )",
)
# In a source, this may be code that no rule has found. In a translation it must not become code.
STRAY_CODE = re.compile(r"[{}]|(?<!\w)@(?=[^\W\d]|[(*])|\$(?=!?[A-Za-z_])")
# The braces of these hold a mixture of code and text, which only their own compilers can take apart.
BLOCK_WITH_BRACES = _compiled(rf"@ (?:{_BLOCK_KEYWORD})? (?: \s*+\(.*\) )? \s*+ \{{ \Z")
ICU_MESSAGE = re.compile(r"\{[^{},]*,\s*(?:plural|select|selectordinal)\s*,")
# The name of an element may come from the template too, as in `<{{ name }} class="big">`.
_TAG = re.compile(f"(</?{HIDDEN}[^<>]*>|{HIDDEN})")


def split(text: str) -> Iterator[Piece]:
    """The text between the hidden tags, and a code for each tag, which spells it as the file does.

    A value is a word of its sentence. A statement, such as `{% else %}`, is a break, since no word may move
    from one branch or loop into another. The `element` of a code is its hidden form.
    """
    for index, part in enumerate(_TAG.split(text)):
        tag = reveal(part)
        if index % 2 == 0:
            yield from filter(None, [part])
        elif _COMMENT.match(tag) or _SHORTCODE.match(tag):
            yield Code(tag, "mark", element=part)
        else:
            yield Code(tag, "word" if part[0] == "\ud800" and _VALUE.match(tag) else "break", element=part)


def spaced(before: str, text: str, after: str) -> str:
    """`text` with a space wherever a word would join a tag that has no delimiters, as in `word@else`."""
    parts = re.split(f"({HIDDEN})", text)
    tags = [reveal(tag) if re.fullmatch(HIDDEN, tag) else "" for tag in (before, *parts[1::2], after)]
    for index, (previous, following) in enumerate(itertools.pairwise(tags)):
        part = parts[2 * index]
        if re.fullmatch(r"(?s)[@$#](?!\{).*[\w)\]]", previous):
            part = re.sub(r"\A(?=[(\[]|\.\w)" if previous[-1] in ")]" else r"\A(?=[\w(\[]|\.\w)", " ", part)
        parts[2 * index] = re.sub(r"(?<=\w)\Z", " ", part) if re.match("@[^(]", following) else part
    return "".join(parts)
