"""Markdown. What is written is rendered by other parsers, to see what a reader gets."""

import random
import re
from pathlib import Path

import lxml.html
import markdown
import pytest
from fake_translators import Fake, Scripted
from markdown_it import MarkdownIt

from keras_transformer import InputError

TEXT = """---
title: front matter
---
# {} {{#anchor}}

> {} **{}** `code` [{}](http://a.b/c "tip") and [ref] $x + y$ <https://a.b>
> - [x] ![{}](a.png)

| {} | `a\\|b` |
|:--|--:|
| 1 | <kbd>ctrl</kbd> {} |

```python
code = "stays"
```

    indented

<div align="center">{}</div>

[ref]: http://a.b/ref
"""
TEXT_WORDS = ["title", "a", "big", "link", "picture", "name", "key", "centred"]
HOSTILE = '<script>x</script> "q" &amp; *a* _b_ `c` [d](e) ![f](g) | # \\ <!--\n\n- h'


def structure(page):
    """Every element and attribute, and the text, in capitals unless it is code."""
    return [
        (
            element.tag,
            {name: value.upper() if name == "alt" else value for name, value in element.items()},
            element.text if element.tag == "code" else (element.text or "").upper().split(),
            (element.tail or "").upper().split(),
        )
        for element in lxml.html.fromstring(f"<div>{page}</div>").iter()
    ]


def rendered(text):
    return markdown.markdown(text, extensions=["tables", "fenced_code"])


def test_a_translator_that_returns_its_input_changes_nothing(translate):
    assert translate("a.md", TEXT.format(*TEXT_WORDS), Fake()) == TEXT.format(*TEXT_WORDS)


def test_markdown_changes_only_its_text(translate):
    expected = TEXT.format(*map(str.upper, TEXT_WORDS)).replace("and [ref]", "AND [REF][ref]")
    assert translate("a.md", TEXT.format(*TEXT_WORDS)) == expected


def test_inline_tags_follow_their_words(translate):
    source, target = (
        '<g id="0">a <g id="1">red</g> car <x id="2"/></g>',
        '<g id="0"><x id="2"/> auto <g id="1">rossa</g></g>',
    )
    assert translate("a.md", "- a **red**\n  car `f`", Scripted({source: target})) == "- `f` auto **rossa**"


@pytest.mark.parametrize("text", ["a", "# a", "- a", "| a |\n|---|"])
def test_what_the_model_writes_stays_text_in_markdown(translate, text):
    page = lxml.html.fromstring(rendered(translate("a.md", text, Fake(lambda _: HOSTILE))))
    assert [each.tag for each in page.iter()] == [
        each.tag for each in lxml.html.fromstring(rendered(text)).iter()
    ]
    assert page.text_content().split() == HOSTILE.split()


def test_our_own_manual_keeps_its_structure(translate):
    root = Path(__file__).parents[2]
    for path in [root / "README.md", *sorted(root.glob("docs/*.md"))]:
        text = path.read_text()
        result = translate("a.md", text)
        assert result != text and not translate.warnings
        assert structure(rendered(result)) == structure(rendered(text)), path
        assert re.findall("^:::.*", result, re.M) == re.findall("^:::.*", text, re.M)


def random_documents(seed, count):
    generator = random.Random(seed)
    starts = [
        "",
        "",
        "> ",
        "- ",
        "1. ",
        "# ",
        "    ",
        "\xa0\n",
        "| a | b |\n|---|---|\n",
        "a | b\n-|-\n",
        "<b>\n",
    ]
    parts = [
        "a dog",
        "cat",
        " ",
        " ",
        "\nnext",
        "*",
        "**",
        "_",
        "`x`",
        "[",
        "](u)",
        "](file:///u)",
        "![i](p)",
    ]
    parts += ["|", "\\*", "\\[", "\\]", "(u)", "&amp;", "&lt;i>", "\t"]
    for _ in range(count):
        blocks = (generator.choice(starts) + "".join(generator.choices(parts, k=8)) for _ in range(3))
        yield "\n\n".join(blocks) + generator.choice(["", "\n---"])


@pytest.fixture(scope="module")
def commonmark():
    parser = MarkdownIt("commonmark").enable("table")
    parser.validateLink = lambda _: True
    return parser


def test_random_markdown_keeps_its_meaning(translate, commonmark):
    for text in random_documents(seed=0, count=80):
        assert translate("a.md", text, Fake()) == text
        assert structure(commonmark.render(translate("a.md", text))) == structure(commonmark.render(text)), (
            text
        )


def test_random_markdown_keeps_its_structure_under_a_hostile_translator(translate, commonmark):
    def skeleton(text):
        elements = lxml.html.fromstring(f"<div>{commonmark.render(text)}</div>").iter()
        return [
            (each.tag, each.get("href"), each.get("src"), each.tag == "code" and each.text)
            for each in elements
        ]

    generator = random.Random(1)
    parts = [*"*_`[]()<>|#!\\-=:~$\n x", "](javascript:x)", "<b>", "1. ", "--", "{{", "{%", "    "]
    translator = Fake(lambda _: "".join(generator.choices(parts, k=generator.randint(1, 5))))
    for text in random_documents(seed=1, count=120):
        result = translate("a.md", text, translator)
        assert skeleton(result) == skeleton(text), (text, result)
        assert "{{" not in result and "{%" not in result


@pytest.mark.parametrize(
    "text",
    [r"type \[a\](javascript:x(1)) here", r"type \[a\](b c)", "type &lt;script>", "type &#123;&#123; x"],
)
def test_escaped_text_stays_text(translate, text):
    result = translate("a.md", text, Fake(lambda text: text.replace("type", "tippe")))
    assert "{{" not in result
    assert (
        structure(rendered(result.replace("tippe", "type"))) == structure(rendered(text))
        and "tippe" in result
    )


@pytest.mark.parametrize(
    ("text", "translation"),
    [("|a|b|\n|-|-|", "x\\"), ("- a", "--"), ("1. *a* b\n\n    c", " x"), ("a\n---", "x |")],
)
def test_a_translation_makes_no_syntax_with_what_stands_around_it(translate, commonmark, text, translation):
    result = translate("a.md", text, Fake(lambda _: translation))
    assert [each.type for each in commonmark.parse(result)] == [each.type for each in commonmark.parse(text)]


def test_an_escaped_address_does_not_become_a_link(translate):
    result = translate("a.md", r"see http\://a.b or www\.c.d or http://e.f/g\#h")
    assert result == "SEE http&#58;//a&#46;b OR www&#46;c&#46;d OR http://e.f/g#h"


def test_a_block_of_html_does_not_become_markdown(translate):
    text = "<b>\na</b> b"
    assert translate("a.md", text, Fake(lambda _: "[a](javascript:x)")) == text
    assert "line 1: left untranslated" in translate.warnings[0]


@pytest.mark.parametrize(
    "text", ["![" * 21 + "a" + "](b)" * 21, "[" * 200, "> " * 100 + "a", "*a " * 101 + "a* " * 101]
)
def test_nesting_past_a_limit_is_refused_with_its_line(translate, text):
    with pytest.raises(InputError, match=r"a\.md, line 4: .* nested too deeply"):
        translate("a.md", "{{< a\nb >}}\n\n" + text)


def test_nested_images_are_translated_once(translate):
    text, translator = "![" * 20 + "a dog" + "](b)" * 20, Fake(str.upper)
    assert translate("a.md", text, translator) == text.replace("a dog", "A DOG")
    assert translator.calls == [["a dog"]]


@pytest.mark.parametrize(
    "text",
    [
        "---\n\ntitle: kept\n---\n\n@",
        '@\n\n{{< figure src="a"\n  title="b" >}}',
        "![@](a.png){ width=300 } @ [@](u){ .button } @",
        "@ \\(x_i\\) @\n\n\\[ x^2 + \\pi \\]",
        '[TOC]\n\n=== "@"\n\n--8<-- "file.md"\n\n*[html]: @',
        "::: package.module\n    options:\n      members: false\n\n@",
        "@ <kbd>ctrl\nc</kbd> @ <code>a_b</code> `` a `` `b\n  c`",
        '{\n  "title": "kept"\n}\n\n@',
        "@\n{% highlight c %}\nint a;\n\n# b\n{% endhighlight %}\n@",
        "- @\n\n  {{< highlight go >}}\n  a := b\n\n  c\n  {{< /highlight >}}",
        "`{% highlight %}` @ `{% endhighlight %}` @ `{{` @ `}}`",
        "```\n{{ a\n```\n\n@ }}\n\n```\nb\n```",
        "{{% notice tip %}}\n@\n- @\n{{% /notice %}}",
        '[@]({{< ref "a b.md" >}}) @ [@]({{ site.url }}/a) {% if a %}@{% else %}@{% endif %}',
        "| @ |\n|---|\n{% for a in b %}\n| @ {{ a | upper }} |\n{% endfor %}",
        "@\n$$\na = b\n\n- c\n$$\n@",
        "@ $$\na\n$$\n\n@\n\n$$\nb\n$$ (label)",
        "\\[\na \\\\[2pt]\n\nb\n\\]\n\n\\begin{align}\na\n\nb\n\\end{align}\n\n@",
        '!!! note "@"\n    @\n\n\n    @\n\n        code\n@\n\n???+ tip inline\n\n    @',
        '=== "@"\n\n    ```sh\n    code\n\n    more\n    ```\n\n    === "@"\n\n        @',
        ":::{note}\n:class: tip\n@\n:::\n\n> [!NOTE]\n> @\n\n@\n{: .big}",
        "@[^word]\n\n[^word]: @\n\n    @\n\n        code",
        "@\n:   @\n\n    @",
        '[@](file:///a-b "c") ![@](data:image/svg+xml;base64,AA+) [@](vscode://a) ftp://a.b/c',
        "[@][package.name] @ [`name`][] @ {ref}`name` ++ctrl+c++",
        '<figure markdown="span">\n![@](a.png)\n</figure>',
        "import Tabs from 'theme/tabs';\n\n@",
        "import {\n  a,\n  b\n} from 'c';\nimport 'd.css';\nexport const e = {\n  f: 'g'\n};\n\n@",
        "\n---\nlayout: post\n---\n@",
        "Date: today\nTitle: kept\nTags: a\n    b\n\n@",
        "/// note | kept\n@\n///\n\n//// tab | kept\n    new: true\n\n@\n////",
        "{!a.md!}\n\n{* a.py hl[1] *}\n\n<<< a.js\n\n[!INCLUDE [a](b.md)]\n\n(label)=\n# @",
        "\\begin{tikzpicture}\n\\draw a;\n\\end{tikzpicture}\n\n@",
        "{{< code-toggle file=a >}}\nb = c\n{{< /code-toggle >}}\n\n{{< text sh >}}\nls\n{{< /text >}}\n\n@",
        '{{< tab codelang="go" >}}\na()\n{{< /tab >}}\n{{< tab name="b" >}}\n@\n{{< /tab >}}',
        "<svg>\n<text>a</text>\n\n<text>b</text>\n</svg>\n\n@",
    ],
)
def test_the_syntax_of_markdowns_extensions_stays(translate, text):
    assert translate("a.md", text.replace("@", "word")) == text.replace("@", "WORD")


@pytest.mark.parametrize(
    "kept",
    [
        "<!-- one\n\ntwo\n\n# three -->",
        "<!-- `one`\n\n```\ntwo\n\n--> <!-- three\n\nfour -->",
        '<script>\none = "</div>";\n\ntwo("</p></div>");\n\nthree\n    </script>',
        "<STYLE>\none\n\ntwo\n</STYLE>",
        "<pre>one\n\ntwo\n\n    </pre>",
        "<pre><code>one\n\n```\ntwo\n</code></pre>",
        "<code>one\n\ntwo</code>",
        '<span translate="no">one\n\ntwo</span>',
        '<div translate="no">\n\none `</div>`\n\ntwo\n\n</div>',
        '<p class="notranslate">one\n\ntwo</p>',
    ],
)
@pytest.mark.parametrize(
    "page", ["<div>\n{}\n</div>\n\n@", "<div>@ {} @</div>\n\n@", "<div>\n\n{}\n\n@\n\n</div>\n\n@"]
)
@pytest.mark.parametrize("margin", ["", "> "])
def test_no_blank_line_ends_what_html_keeps(translate, kept, page, margin):
    text = margin + page.format(kept).replace("\n", f"\n{margin}")
    assert translate("a.md", text.replace("@", "word")) == text.replace("@", "WORD")


@pytest.mark.parametrize(
    "text",
    [
        "@ <!-- one\n\ntwo --> @",
        "@ <code>one\n\ntwo</code> @",
        '<div\n\nclass="one">\n\n@',
        "`<!--` @\n\n@ `-->` `<code>` @\n\n@ `</code>`",
        "- <div><script>\n\n  one\n  </script>@\n- @",
    ],
)
def test_html_over_a_blank_line_stays_within_other_blocks(translate, text):
    assert translate("a.md", text.replace("@", "word")) == text.replace("@", "WORD")


@pytest.mark.parametrize("text", ["<div>\n<!-- one\n\ntwo", "<div><code>`one`\n\ntwo</code> three"])
def test_prose_that_html_takes_with_it_is_reported(translate, text):
    assert translate("a.md", text) == text
    assert "left untranslated" in translate.warnings[0]


def test_a_tag_that_is_never_closed_does_not_reach_into_later_blocks(translate):
    text = "<p>1 <b\n\n@\n\n```\na > b\n\ncode\n```\n\n@"
    assert translate("a.md", text.replace("@", "word")) == text.replace("@", "WORD")
