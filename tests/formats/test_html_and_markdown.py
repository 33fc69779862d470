"""HTML and Markdown. What is written is parsed or rendered again, to see what a reader gets."""

import random
from pathlib import Path

import lxml.html
import markdown
import pytest
from fake_translators import Fake, Scripted
from markdown_it import MarkdownIt

PAGE = """<!DOCTYPE html>
<html lang=en><head><meta charset="latin1"><title>{}</title><style>p > a {{ top: 0 }}</style></head>
<body><!-- note --><p title={} data-x="alt=no">{} <a href="?a=1&b=2">{} <b>{}</b></a> <code>x &lt; y</code>
<p><img alt={} src=a><br>{} <span translate=no>keep <i translate=yes>{}</i></span>
<script>if (a < b) x = "<p>no</p>"</script><pre>raw
 text</pre><ul class="notranslate"><li>one<li>two</ul><div>{}</div>
"""
WORDS = ["cats &amp; dogs", '"say &quot;hi&quot;"', "see", "the", "dog", '"a cat"', "next", "this", "end"]
SHOUTED = ["CATS &amp; DOGS", '"SAY &quot;HI&quot;"', "SEE", "THE", "DOG", '"A CAT"', "NEXT", "THIS", "END"]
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


@pytest.mark.parametrize(
    ("name", "text"), [("a.html", PAGE.format(*WORDS)), ("a.md", TEXT.format(*TEXT_WORDS))]
)
def test_a_translator_that_returns_its_input_changes_nothing(translate, name, text):
    assert translate(name, text, Fake()) == text.replace("latin1", "utf-8")


def test_html_changes_only_its_text_its_language_and_its_encoding(translate):
    expected = PAGE.format(*SHOUTED).replace("latin1", "utf-8").replace("lang=en", "lang=de")
    assert translate("a.html", PAGE.format(*WORDS), target_language="German") == expected


def test_a_page_that_stops_being_ascii_names_its_encoding(translate):
    translate("a.html", "<html><head></head><p>big", Fake(lambda _: "groß"))
    assert lxml.html.parse(translate.output).findtext(".//p") == "groß"


def test_markdown_changes_only_its_text(translate):
    expected = TEXT.format(*map(str.upper, TEXT_WORDS)).replace("and [ref]", "AND [REF][ref]")
    assert translate("a.md", TEXT.format(*TEXT_WORDS)) == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.html", "<p>a <b>red</b>\n car <code>f</code></p>", "<p><code>f</code> auto <b>rossa</b></p>"),
        ("a.md", "- a **red**\n  car `f`", "- `f` auto **rossa**"),
    ],
)
def test_inline_tags_follow_their_words(translate, name, text, expected):
    source = '<g id="0">a <g id="1">red</g> car <x id="2"/></g>'
    assert (
        translate(name, text, Scripted({source: '<g id="0"><x id="2"/> auto <g id="1">rossa</g></g>'}))
        == expected
    )


def test_what_the_model_writes_stays_text_in_html(translate):
    page = lxml.html.fromstring(translate("a.html", "<p title=a>b <i>c</i></p>", Fake(lambda _: HOSTILE)))
    assert [element.tag for element in page.iter()] == ["p", "i"]
    assert page.get("title").split() == page.text.split() == page[0].text.split() == HOSTILE.split()


@pytest.mark.parametrize("text", ["a", "# a", "- a", "| a |\n|---|"])
def test_what_the_model_writes_stays_text_in_markdown(translate, text):
    page = lxml.html.fromstring(rendered(translate("a.md", text, Fake(lambda _: HOSTILE))))
    assert [each.tag for each in page.iter()] == [
        each.tag for each in lxml.html.fromstring(rendered(text)).iter()
    ]
    assert page.text_content().split() == HOSTILE.split()


def test_the_readme_keeps_its_structure(translate):
    text = (Path(__file__).parents[2] / "README.md").read_text()
    result = translate("a.md", text)
    assert result != text
    assert structure(rendered(result)) == structure(rendered(text))


@pytest.mark.parametrize("seed", range(2))
def test_random_markdown_keeps_its_structure(translate, seed):
    generator = random.Random(seed)
    starts = ["", "", "> ", "- ", "1. ", "# ", "    ", "\xa0\n", "| a | b |\n|---|---|\n"]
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
        "![i](p)",
        "|",
        "\\*",
        "&amp;",
    ]
    parser = MarkdownIt("commonmark").enable("table")
    for _ in range(40):
        blocks = (generator.choice(starts) + "".join(generator.choices(parts, k=8)) for _ in range(3))
        text = "\n\n".join(blocks)
        assert structure(parser.render(translate("a.md", text))) == structure(parser.render(text)), text


def test_only_the_real_declarations_of_a_page_change(translate):
    page = """<!-- <html lang="en"> --><html xml:lang="{0}" lang="{0}"><head>
<meta http-equiv="Content-Type" content="text/html; charset={1}">
<meta name="description" content="on charset=latin1"><script>x = '<meta charset="latin1">'</script>"""
    assert translate("a.html", page.format("en", "latin1"), target_language="de") == page.format(
        "de", "utf-8"
    )


@pytest.mark.parametrize("section", ["<![CDATA[x > y]]>", "<?php echo $user->name ?>"])
def test_a_section_of_a_page_does_not_end_at_its_first_bracket(translate, section):
    assert translate("a.xhtml", f"<p>a {section} b</p>") == f"<p>A {section} B</p>"


@pytest.mark.parametrize(
    "text",
    [
        "---\n\ntitle: kept\n---\n\n@",
        '@\n\n{{< figure src="a"\n  title="b" >}}',
        "![@](a.png){ width=300 } @ [@](u){ .button } @",
        "@ \\(x_i\\) @\n\n\\[ x^2 + \\pi \\]",
        '[TOC]\n\n=== "tab"\n\n--8<-- "file.md"\n\n*[html]: @',
        "::: package.module\n    options:\n      members: false\n\n@",
        "@ <kbd>ctrl\nc</kbd> @",
    ],
)
def test_the_syntax_of_markdowns_extensions_stays(translate, text):
    assert translate("a.md", text.replace("@", "word")) == text.replace("@", "WORD")
