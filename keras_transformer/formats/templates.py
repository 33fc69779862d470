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
from typing import NamedTuple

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
# In the examples, «» marks what is found. A match of a group named `unclosed…` is passed over.


def _compiled(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.VERBOSE | re.DOTALL)


def _until(*stops: str) -> str:
    """All that comes before the first of the stops."""
    return rf"(?: (?! {' | '.join(stops)} ) . )*+"


def _between(start: str, end: str, *never: str) -> str:
    """A start and its end, with no other start between them, and none of `never`."""
    return f"{start} {_until(start, end, *never)} {end}"


# «"it's"» and «'a'» are strings, but the apostrophe of it's starts none.
_STRING = r""" "[^"\n]*" | (?<!\w)'[^'\n]*' | (?<=[ =(])`[^`]+` """
# {{ f(«{'a': {'b': 1}}») }}. A pattern cannot recurse, so it is written out to a depth of eight.
_DICTIONARY = rf"\{{(?![{{%]) (?: {_STRING} | [^{{}}`] | " * 8 + "(?!)" + r" )*+ \}" * 8
# A tag that reaches one of these was never closed. It must not swallow the start or the end of code.
_NO_BORDER = r"(?! ` | ~~~ | </[a-z] | <script | <style )"
_BRACES = [
    # «{{-- a }} b --}}»   «{{/* a */}}»   «{# a #}»
    _between(r"\{\{!?--", r"--\}\}"),
    r"\{\{-?\s*+" + _between(r"/\*", r"\*/") + r"\s*+ -?\}\}",
    _between(r"\{\#", r"\#\}", "```"),
    # «{{ f("}}") }}»   «{% if a > b %}»
    rf"\{{\{{ [{{<]? (?: {_STRING} | {_DICTIONARY} | {_NO_BORDER} [^{{}}] )*+"
    r"(?: \}\}\}? | (?P<unclosed>) )",
    rf"\{{% (?: {_STRING} | {_NO_BORDER} (?! \{{% | %\}} ) . )*+ (?: %\}} | (?P<unclosed_statement>) )",
]

# Code may hold `a <b` and `f<T>()`, but no `<b>`, `<a href=` or comment, unless that is within a string.
_NO_TAG = r"""(?: (?<=\w) (?=<\w++>\()
                | (?! </?[A-Za-z][\w-]*+ (?: \s*+/?> | \s++[\w:-]++= ) | <!-- | --> ) )"""
# f(«"a)"», «'b\''», «`c`»). A string that reaches the end of a script, a style or a comment is none.
_IN_STRING = r"\\. | (?! </script | </style | --> )"
_CODE_STRING = rf""" "(?:{_IN_STRING} [^"\n])*+" | (?<!\w)'(?:{_IN_STRING} [^'\n])*+'
                   | `(?:{_IN_STRING} [^`])*+` """


def _nested(start: str, end: str) -> str:
    """What follows an opening bracket, up to the one that closes it: f(«a, g(")")»). It may nest 12 deep."""
    item = rf"{_CODE_STRING} | \\. | {_NO_TAG} [^{start}{end}]"
    return rf"(?: {item} | {start} " * 12 + "(?!)" + rf" {end}? )*+" * 12


_ARGUMENTS = _nested(r"\(", r"\)")
_LINE_START, _REST_OF_LINE = r"(?<![^\n]) [ \t]*+", _until("</", "-->", r"\n")
_NAME_OF_CODE = r"\w*? (?i:class|classes|css|js|scripts?|styles?|url)"  # «extra_js»   «bodyclass»
_DELIMITED = [
    # Blade: «{!! $a !!}»   «@php $a = 1; @endphp»   «@push('scripts') a() @endpush»
    _between(r"\{!!", r"!!\}"),
    _between(rf"{_LINE_START} @php[ \t]*+\n", "@endphp"),
    _between(r"(?<!\w)@php\b(?![ ]*\()", "@endphp"),
    _between(
        rf"""@(?:section|push) [ ]? \( ['"] {_NAME_OF_CODE} ['"] \)""", r"@(?:endsection|endpush|stop|show)\b"
    ),
    _between("<%--", "--%>"),  # JSP: «<%-- a --%>»
    _between(r"(?<!\w)@\*", r"\*@"),  # Razor: «@* a *@»
    _between(r"\{\*(?![\w-]++:)", r"\*\}"),  # Smarty: «{* a *}», but not the CSS {*zoom: 1}
    _between(r"\{php\}", r"\{/php\}"),  # Smarty: «{php} a(); {/php}»
    _between(r"[<\[]\#--", r"--[>\]]"),  # FreeMarker: «<#-- a -->»
    _between(r"\#\*(?=\s)", r"\*\#"),  # Velocity: «#* a *#»
    _between(r"\[%", r"%\]", "</script"),  # Template Toolkit: «[% IF a %]»
    _between(r"\[[\[(](?=[^\[\]\n]{0,80}?[$*\#@~]\{)", r"[\])]\]", "</"),  # Thymeleaf: «[[${a}]]»
    r"""</%[\w:]++> | <%[\w:]++ (?: \s++ \w++ = (?:"[^"]*+"|'[^']*+') )*+ \s*+ /?>""",  # Mako: «<%def a="b">»
    _between("<%", "%>"),  # ERB, EJS, ASP and JSP: «<% a %>»
]
# «@model Shop.Item»   «@inherits myBase»   «@page "/a"»   «@page», each on a line of its own.
_RAZOR_LINE = rf"""{_LINE_START} @
    (?: (?: model | using | inject | inherits | implements | layout | namespace | rendermode | typeparam
          | preservewhitespace | (?:add|remove)TagHelper ) [ ]++
        (?= [A-Z*] | \w++ (?: \.\w | [<\[?] | ;?[ ]*+\n ) | (?:dynamic|int|static|string)\b )
      | (?:page|attribute) [ ]++ ["\[]
    ) {_REST_OF_LINE}
  | {_LINE_START} @page [ ]*+ \n
"""
# «<?php echo "?>"; /* ?> */ ?>». The last statement of a file needs no end.
_PHP = r"""
    <\?(?!xml) (?: "(?:[^"\\]|\\.)*+"? | '(?:[^'\\]|\\.)*+'? | /\*.*?(?:\*/|\Z)
                 | <<<[ ]*['"]?(?P<heredoc>\w++) .*? (?:\n[ \t]*+(?P=heredoc)\b|\Z)
                 | (?://|\#) (?:(?!\?>)[^\n])*+ | (?!\?>). )*+ (?:\?>)?
"""
# «<?php a ?>»   «<% a %>». In Markdown, one that is not closed is an example within code.
_CLOSED = [r"<\?(?:php|=)" + _until(r"<\?", r"\?>", "`", "~~~") + r"\?>", _between("<%", "%>", "`")]


def _over_a_blank_line(*stops: str) -> str:
    return _until(*stops, "`", "~~~", r"\n[ \t>]*+\n") + r"\n" + _until(*stops, "`", "~~~")


_AFTER_TEXT = r"(?<=[^\n`\\])"  # Neither at the start of a line, nor quoted, nor escaped.
# <«code>»   <«b translate="no»">   <«b class="notranslate»">
_NO_PROSE = rf"""{any_of(CODE_ELEMENTS)}[\s>] | [^<>]*? (?: [ ]translate=["']?no | \bnotranslate )"""
# Text «<!-- a\n\nb -->» or «<code>a\n\nb</code>»: each starts within a paragraph, and outlasts it.
_BORDER_OF_ELEMENT = r"""</?(?P=element)\b | translate=["']?(?:no|yes) | notranslate"""
_OVER_A_BLANK_LINE = rf"""
    {_AFTER_TEXT} <!-- {_over_a_blank_line("<!--", "-->")} -->
  | (?: {_AFTER_TEXT} < | (?<![^\n]) < (?!{any_of(BLOCK_ELEMENTS | {"math", "svg"})}\b) ) (?= {_NO_PROSE} )
    (?P<element>[\w-]++) [^<>]*+ > {_over_a_blank_line(_BORDER_OF_ELEMENT)} </(?P=element)>
"""

# Prose may look like the following, so they are sought afterwards, each in what the others have left.

# Mako and Velocity: «% for a in b:» or «## a comment», on a line of its own.
_MAKO_LINE = rf"""{_LINE_START}
    (?: %[ ]*+ (?:if|elif|else|for|while|try|except|finally|with|end\w*)\b | \#\# ) {_REST_OF_LINE}"""
# «<%»   «% end»if   «${»a}   «#set»
_CLUE_OF_MAKO = r"<%|% *end|\$!?[{A-Za-z_]|#(?:end|include|macro|parse|set)\b"
# FreeMarker: «<#if (a > b)>»   «</@a>»
_DIRECTIVE = (
    rf"</?[\#@](?=[\w>]) (?: {_CODE_STRING} | \( {_ARGUMENTS} \)? | [^<>] )*+ (?: > | (?P<unclosed>) )"
)
# FreeMarker and Thymeleaf: «[#list a as b]»   «[=a]»   «[# th:if="a"]»   «[/]»
_SQUARE_DIRECTIVE = rf"""\[ (?: /?[\#@][a-z] | \#[ ]th: | =[a-z] | /(?=\]) )
    (?: {_CODE_STRING} | \[[^\[\]]*+\] | [^\[\]<\n] )*+ (?: \] | (?P<unclosed>) )"""
# «[/#»list]   [@a «/]»   «[#assign» a = 1]   «[=a]»
_CLUE_OF_SQUARE = r"\[/[#@]|/\]|\[#(?:assign|ftl|import|include)\b|\[=[\w.]++[]?!(]"

# A name after a sign, as Blade, Razor and Velocity write it. A mention of a person looks the same, so it is a
# word of its sentence, and the brackets that follow it after a space are prose.
_KEYWORD = "(?:else[ ]?)?if | unless | isset | empty | for(?:each|else)? | while | switch | case | php"
_BLADE_KEYWORD = "(?:else)?can(?:not|any)? | include(?:If|When|Unless|First)? | (?:push|prepend)If | extends"
_NAMES = [
    rf"(?<!\w) @ (?:{_KEYWORD} | {_BLADE_KEYWORD}) \s*+ (?=\()",  # «@if »(a)
    r"""(?<!\w) @ \w++ [ \t]++ (?= \( \s*+ (?: \$[a-z_] | \[ | ['"][^\s'"]++['"] ) )""",  # «@error »('a')
    r"(?<!\w) @ (?: await[ ]\w++ | @?[^\W\d]\w*+ (?:::\w++)? )",  # «@await a»   «@a»   «@@a»
    r"(?<!\w) @ \ud800[\udc00-\udcff]++",  # «@{{ a }}», whose braces are hidden by now.
    r"@(?=\() | \$!?[A-Za-z_]\w*+",  # «@»(a)   «$a»   «$!a»
    rf"(?<!&) \# (?: (?:{_KEYWORD}|set|macro) [ ]*+ | [a-z]\w*+ ) (?=\()",  # «#if »(a)   «#parse»(a)
    rf"(?<!&) \# (?: else | end (?:{_KEYWORD}|export|extend)? ) \b",  # «#end», but not #endgame
]
# @a«.b»«?.c»«[0]»«<D>(e)»
_MEMBER = rf"[?!]?\.[^\W\d]\w*+ | \[[^\[\]\n<>]*+\] | (?:<[A-Z][\w.,?\[\] ]*+>)? \( {_ARGUMENTS} \)"
_SIGNED = [
    r"https?://[^\s<>\"'@]{1,200}+ (?<=/) @[\w./-]*\w",  # «https://example.org/@a»
    r"(?<!\w) @let [ ]++ \w++ [ ]*+ = [^;@]*+ ;",  # Angular: «@let a = b;»
    rf"(?: {' | '.join(_NAMES)} ) (?: {_MEMBER} )*+ (?P<unclosed> \( {_ARGUMENTS} )?",
]
# MathJax: «\(a + b\)»   «\[a + b\]»   «$$\frac{a}{b}$$»   «$x^2$»   «$x + y$», but not prices from $$ to $$$
_FORMULAS = [
    _between(r"\\\(", r"\\\)", "<"),
    _between(r"\\\[", r"\\\]", "<"),
    r"\$\$ [^$<\\]*+ \\ [^$<]*+ \$\$",
    r"\$ (?![\s{]) [^$<\n\\^]*+ [\\^] [^$<\n]*+ (?<=\S) \$ (?![\w{])",
    r"\$ (?=[A-Za-z(]) (?: (?![^\W\d]{3}) [^$<\n] )++ (?<=\S) \$ (?![\w{])",
]
# Svelte, Smarty, FreeMarker and JSP: «{a ? b : c}»   «${a}»   «#{a}»
_EXPRESSION = r"(?:\$!?|\#)? \{" + _nested(r"\{", r"\}") + r"(?: \} | (?P<unclosed>) )"


class Syntax(NamedTuple):
    tag: re.Pattern[str]
    clue: str = ""  # The tags are sought only in a file that also has this pattern.


IN_MARKDOWN = (Syntax(_compiled(*_BRACES, *_CLOSED)), Syntax(_compiled(_OVER_A_BLANK_LINE)))
IN_HTML_OF_MARKDOWN = (Syntax(_compiled(*_FORMULAS, *_SIGNED)), Syntax(_compiled(_EXPRESSION)))
IN_HTML = (
    Syntax(_compiled(*_BRACES, _PHP, *_DELIMITED, _RAZOR_LINE)),
    Syntax(_compiled(_MAKO_LINE), clue=_CLUE_OF_MAKO),
    Syntax(_compiled(_DIRECTIVE)),
    Syntax(_compiled(_SQUARE_DIRECTIVE), clue=_CLUE_OF_SQUARE),
    *IN_HTML_OF_MARKDOWN,
)

# «{% highlight» c %}   «{% endhighlight» %}   «{{< /math» >}}
_NAMED_TAG = re.compile(r"(?:\{%[-+]?|\{\{[<%])\s*+(?P<end>end|/\s*+)?(?P<name>[\w-]+)")
# What stands between such a tag and its end tag is no prose, as in `{% highlight c %}...{% endhighlight %}`.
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
_BLOCK_NAME = re.compile(r"[@{](\w+)(?![\w.])")  # «@guest»   «{foreach» $a}, but not @guest.name
_HIDING = {byte: 0xDC00 + byte for byte in range(256)}
_REVEALING = {hidden: byte for byte, hidden in _HIDING.items()}


def hide(text: str, syntaxes: Iterable[Syntax]) -> str:
    """The text with each tag as one word. `syntaxes` is `IN_HTML`, for example."""
    for syntax in [each.tag for each in syntaxes if re.search(each.clue, text)]:
        parts, position, blocks = [], 0, _block_names(text)
        for start, end in _find_tags(text, syntax):
            tag = reveal(text[start:end])
            name = _BLOCK_NAME.match(tag)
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

# {# a #}   <%# a %>   <%-- a --%>   @* a *@   {{! a }}   {% comment %}
_COMMENT = re.compile(r"(?s)\{#.*#\}\Z|<%#|<[!%#]--|[@{#]\*|\{\{(?:--|-?\s*(?:!|/\*))|\{%-?\s*comment")
_SHORTCODE = re.compile(r"\{\{[<%]")  # {{< figure >}}   {{% note %}}
_VALUE = _compiled(
    # {{ a }}, but not {{#if a}} or {{ end }}
    r"\{\{ (?! [-~]?\s*+ (?: [\#/^] | (?:block|define|else|end|if|range|with)\b | \$\w++\s*+:?= ) )",
    # {% url "a" %}
    r"\{%-?\s* (?:cite|link|now|post_url|static|trans|translate|url) \s++[^-%]",
    # <?= $a ?>   <%- a %>   <?php echo $a ?>
    r"<[?%]= | <%-\s*+(?!if|else|end)[\w.]++\s*+-?%> | <\?php\s+echo\b",
    # {!! $a !!}   {@html a}   $a   #{a}   [[${a}]]   [% a %]   an address   an element   a formula
    r"\{!! | \{@html | \$ | \#\{ | \[[\[(=] | \[%-?\s*+[a-z][\w.]*+\s*+-?%\] | https?: | <[a-z] | \\",
    # {a}, but not {#if a} or {include file="a"}
    r"""\{ (?! [{%\#:/@] | \w*else\b | php\} | \w++\s++[\w$'"(!] )""",
    # @a   @Model.Name()   @lang('a'), but not @include('a')
    r"@ (?: (?:choice|json|lang|yield)\b | [A-Z(@] | \w++ (?![({\s]) | \{\{ )",
)
_WORD = r"[^\W\d_]++"
_PROSE = _compiled(
    # {so he says}   {a ? 'one item' : b}   {東京}, but not {#each a as b} or {include file="a"}
    rf"""\{{ (?! [{{%\#:/@*!] | php\}} | (?:await|typeof)[ ] )
         .*? (?: (?<![\w$.]) {_WORD} \s++ {_WORD} (?! [\w=(] | \.\w ) | [^\W\0-\u024f] )""",
    # {red, green}
    rf"\{{ \s*+ {_WORD} (?: [,:;]\s++ {_WORD} )++ [\s.!?]*+ \}}",
    # @ann(our own host)   @model Ann wore it, but not @if ($a) or @inject IClock clock
    rf"\s*+ [@\#] \w*+ [ (]++ {_WORD} (?: [,'’ ]++ {_WORD} ){{2,}}+ [.!?) ]*+ \Z",
)
# In a source, this may be code that no rule has found. In a translation it must not become code.
STRAY_CODE = re.compile(r"[{}]|(?<!\w)@(?=[^\W\d]|[(*])|\$(?=!?[A-Za-z_])")
# The name of an element may come from the template too, as in `<{{ name }} class="big">`.
_TAG = re.compile(f"(</?{HIDDEN}[^<>]*>|{HIDDEN})")
# «{count, plural,» one {# item} other {# items}}
_ICU_MESSAGE = re.compile(r"\{[^{},]*,\s*(?:plural|select|selectordinal)\s*,")


def holds_prose(hidden: str) -> bool:
    """Whether a tag seems to have words for a reader. They may be code all the same, so they stay."""
    tag = reveal(hidden)
    return hidden[0] == "\ud800" and bool(_ICU_MESSAGE.match(tag) or _PROSE.match(tag))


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
            is_value = part[0] == "\ud800" and _VALUE.match(tag)
            is_aside = tag[0] == "{" and holds_prose(part)
            yield Code(tag, "word" if is_value or is_aside else "break", element=part)


_OPEN_ENDED = re.compile(r"(?s)[@$#](?!\{).*[\w)\]]")  # @else   $a   @f(a), but not ${a}
# What would be read as a part of it: @f(a)«(»b)   @f(a)«[»0]   @f(a)«.b», and after a name also $a«b»
_JOINS_BRACKET, _JOINS_NAME = re.compile(r"[(\[]|\.\w"), re.compile(r"[\w(\[]|\.\w")


def spaced(before: str, text: str, after: str) -> str:
    """`text` with a space wherever a word would join a tag that has no delimiters, as in `word@else`."""
    parts = re.split(f"({HIDDEN})", text)
    tags = [reveal(tag) if re.fullmatch(HIDDEN, tag) else "" for tag in (before, *parts[1::2], after)]
    for index, (previous, following) in enumerate(itertools.pairwise(tags)):
        part = parts[2 * index]
        if _OPEN_ENDED.fullmatch(previous):
            joins = _JOINS_BRACKET if previous[-1] in ")]" else _JOINS_NAME
            part = f" {part}" if joins.match(part) else part
        parts[2 * index] = re.sub(r"(?<=\w)\Z", " ", part) if re.match("@[^(]", following) else part
    return "".join(parts)


# The blocks of Razor and Angular hold a mixture of code and text, which only their compilers can take apart.
# Their start shows them, so that nothing depends on how the condition is written.

_GAP = r"(?: \s | [/@]\* [^@]*? \*[/@] | //[^\n@]*+ )*+"  # Spaces and comments.
_BLOCK = _compiled(
    # «@if (»   «@await foreach (»   «@defer {»
    rf"@ (?:await\s++)? (?P<name>if|for|foreach|while|switch|using|lock|defer|helper\s++\w++) {_GAP} [({{]",
    # «@code {»   «@section Scripts {»   «@{», but not Blade's @{{ a }}
    rf"@ (?: else|try|do|code|functions|section\s++\w++ ) {_GAP} \{{ | (?<!\w) @\{{ (?!\{{)",
    # «@Html.Grid(a, @<»p>
    r"@ \w++ \. [\w.]++ \( [^@]*+ @<",
    # In Visual Basic, «@If» a Then … End If
    r"@ (?P<basic>Code|Do|For|Functions|Helper|If|Section|Select|Try|Using|While|With) \s",
)
_SINGLE_BRACE = re.compile(r"\{(?![{%]|!!)")  # «{»a}, but not {{ a }}, {% a %} or {!! a !!}


def outline(text: str) -> str:
    """The text as `find_block` needs it, with no more than the braces of tags that start with no `@`."""

    def outlined(hidden: re.Match[str]) -> str:
        tag = reveal(hidden[0])
        if _COMMENT.match(tag):
            return " "
        if tag[0] == "@":
            return tag
        if _SINGLE_BRACE.match(tag):
            return "{}"
        return "}" if "}" in tag else ""

    return re.sub(HIDDEN, outlined, text)


def find_block(text: str) -> int | None:
    """Where the first block starts in an outline. Blade's `@if (a)` is none, since it has an `@endif`."""
    blade_names, last_brace = set(re.findall(r"@end(\w+)", text)), text.rfind("}")
    basic_names = set(re.findall(r"\bEnd (\w+)", text))
    basic_names |= {name for name, end in (("For", "Next"), ("Do", "Loop")) if end in text}
    for match in _BLOCK.finditer(text):
        if match["basic"]:
            is_block = match["basic"] in basic_names
        else:
            is_block = not match["name"] or (match["name"] not in blade_names and match.end() <= last_brace)
        if is_block:
            return match.start()
    return None
