"""HTML and its templates. What is written is read by other parsers, to see what a reader gets."""

import random

import jinja2
import lxml.html
import pytest
from fake_translators import Fake, Scripted

PAGE = """<!DOCTYPE html>
<html lang=en><head><meta charset="latin1"><title>{}</title><style>p > a {{ top: 0 }}</style></head>
<body><!-- note --><p title={} data-x="alt=no">{} <a href="?a=1&b=2">{} <b>{}</b></a> <code>x &lt; y</code>
<p><img alt={} src=a><br>{} <span translate=no>keep <i translate=yes>{}</i></span>
<script>if (a < b) x = "<p>no</p>"</script><pre>raw
 text</pre><ul class="notranslate"><li>one<li>two</ul><div>{}</div>
"""
WORDS = ["cats &amp; dogs", '"say &quot;hi&quot;"', "see", "the", "dog", '"a cat"', "next", "this", "end"]
SHOUTED = ["CATS &amp; DOGS", '"SAY &quot;HI&quot;"', "SEE", "THE", "DOG", '"A CAT"', "NEXT", "THIS", "END"]
HOSTILE = """<script>x</script> "q" 'r' &amp; <!-- <?php {{ a }} {% b %} {# c"""


def test_a_translator_that_returns_its_input_changes_nothing(translate):
    assert translate("a.html", PAGE.format(*WORDS), Fake()) == PAGE.format(*WORDS).replace("latin1", "utf-8")


def test_inline_tags_follow_their_words(translate):
    source, target = (
        '<g id="0">a <g id="1">red</g> car <x id="2"/></g>',
        '<g id="0"><x id="2"/> auto <g id="1">rossa</g></g>',
    )
    result = translate("a.html", "<p>a <b>red</b>\n car <code>f</code></p>", Scripted({source: target}))
    assert result == "<p><code>f</code> auto <b>rossa</b></p>"


def test_html_changes_only_its_text_its_language_and_its_encoding(translate):
    expected = PAGE.format(*SHOUTED).replace("latin1", "utf-8").replace("lang=en", "lang=de")
    assert translate("a.html", PAGE.format(*WORDS), target_language="German") == expected


def test_a_page_that_stops_being_ascii_names_its_encoding(translate):
    translate("a.html", "<html><head></head><p>big", Fake(lambda _: "groß"))
    assert lxml.html.parse(translate.output).findtext(".//p") == "groß"


def test_what_the_model_writes_stays_text_in_html(translate):
    page = lxml.html.fromstring(translate("a.html", "<p title=a>b <i>c</i></p>", Fake(lambda _: HOSTILE)))
    assert [element.tag for element in page.iter()] == ["p", "i"]
    assert page.get("title").split() == page.text.split() == page[0].text.split() == HOSTILE.split()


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
    ("declaration", "encoding", "word"),
    [
        ('<meta charset="latin1">', "cp1252", "café €"),
        ("<!-- <meta charset=koi8-r> --><META CHARSET=Shift_JIS>", "shift_jis", "日本"),
        ('<meta http-equiv="Content-Type" content="text/html; charset=windows-1251">', "cp1251", "мир"),
        ('<?xml version="1.0" encoding="ISO-8859-2"?>', "iso8859-2", "łódź"),
        ('<meta charset="utf-16">', "utf-8", "café"),
        ('<meta charset="latin1">', "utf-8-sig", "café"),
    ],
)
def test_a_page_is_read_in_the_encoding_that_it_declares(translate, declaration, encoding, word):
    result = translate("a.html", f"{declaration}<p>{word}".encode(encoding), Fake())
    assert result.endswith(f"<p>{word}") and "utf-8" in result


@pytest.mark.parametrize(
    "page",
    [
        "<p>{% if a<b and c > 1 %}@ {{ a.b }} @{% else %}@{% endif %}{# it's <b> #}</p>",
        """<p>@ {{ f({'a': {'b': "}} <i>"}}) | g }} @</p>""",
        """<a {% if a>b %}class="c"{% endif %} href="{% url "a" %}" title='@ {{ "b" }}'>@</a>""",
        '<{{ name }} class="big">@</{{ name }}><h{{ level }}>@</h{{ level }}>',
        "{% comment %}a <b>note{% endcomment %}@{% blocktrans %}@{% endblocktrans %}",
        """<a href="<?= $a->b ?>">@ <?php echo "?> a"; /* ?> */ // it's\n?> @</a><?php b($c > 1);""",
        "<% if a > b %>@<% end %>{{#each a}}@{{/each}} @ {{{ a }}}",
        "<style>media a{#b{c:d}}</style>@<script>if (a) {{ b }</script>@<script>}} c</script>",
        "<p translate=no>a <b translate=''>@</b> <i translate>@</i> <u translate=maybe>b</u></p>",
        "<ruby>@<rt>reading</rt></ruby>",
    ],
)
def test_only_the_text_of_a_template_changes(translate, page):
    assert translate("a.html", page.replace("@", "word")) == page.replace("@", "WORD")


def test_no_word_moves_between_the_branches_of_a_template(translate):
    translator = Fake()
    translate("a.html", "<b>{% if a %}in {{ b }} days{% else %}now{% endif %}</b>", translator)
    assert translator.calls == [['<g id="0">in <x id="1"/> days</g>', "now"]]


def test_a_warning_counts_the_lines_within_a_templates_tags(translate):
    translate("a.html", "<a {% if\na %}>{#\n#}<p>\n<!-- never closed")
    assert "line 4: left untranslated, because a tag or a comment is never closed" in translate.warnings[0]


def test_an_option_submits_what_it_did(translate):
    page = """<select multiple><option> dark\n "red" &amp; blue<option value="">none<option>12</select>"""
    before, after = (lxml.html.fromstring(each) for each in (page, translate("a.html", page)))
    assert [option.get("value") for option in after] == ['dark "red" & blue', "", None]
    assert after.text_content().split() == before.text_content().upper().split()
    assert translate("a.html", "<option>{{ a }} b</option>") == '<option value="{{ a }} b">{{ a }} B</option>'
    loop = "{% for a in b %}<option>red{% endfor %}"
    assert translate("a.html", loop) == loop and translate.warnings


@pytest.mark.parametrize(
    ("page", "language", "expected"),
    [
        ("<html lang=en>", "ar", '<html lang=ar dir="rtl">'),
        ("<html dir='ltr'><body dir=ltr>", "he-IL", "<html dir='rtl'><body dir=rtl>"),
        ('<html dir="RTL" lang="fa">', "de", '<html dir="ltr" lang="de">'),
        ('<html dir="auto" lang="{{ code }}">', "ar", '<html dir="auto" lang="{{ code }}">'),
    ],
)
def test_the_direction_follows_the_language(translate, page, language, expected):
    assert translate("a.html", page, target_language=language) == expected


def test_random_templates_keep_their_meaning_and_under_a_hostile_translator_their_structure(translate):
    def read(template):
        page = lxml.html.fromstring(f"<div>{jinja2.Template(template).render(a=1, b='VALUE')}</div>")
        tags = [(each.tag, each.get("href"), each.tag == "script" and each.text) for each in page.iter()]
        return tags, "".join(page.itertext()).upper().split()

    generator = random.Random(0)
    parts = [
        "a dog",
        " ",
        "\n",
        "&amp;",
        "&lt;b>",
        "&#123;&#123; ",
        " < ",
        "<p>",
        "<b>",
        "</b>",
        "<br>",
        "{{ b }}",
    ]
    parts += ["<a href='{{ b }}' title=cat>", "</a>", "<script>a<b</script>", "<!-- c -->", "{# <i> #}"]
    parts += ["{% if a<2 %}yes{% else %}<i>no{% endif %}"]
    attacks = [*"<>{}%#&\"'x ", "{{", "{%", "</p>", "<!--", "<script>"]
    hostile = Fake(lambda _: "".join(generator.choices(attacks, k=3)))
    for _ in range(80):
        page = "".join(generator.choices(parts, k=12))
        assert translate("a.html", page, Fake()) == page
        assert read(translate("a.html", page)) == read(page), page
        assert read(translate("a.html", page, hostile))[0] == read(page)[0], page


@pytest.mark.parametrize(
    "page",
    [
        "---\nlayout: default\n---\n<p>@</p>",
        "{% block title %}@{% endblock %}{% block bodyclass %}dark{% endblock %}<p>@",
        "{% block extra_js %}let a;{% endblock extra_js %}{% set url %}/a{% endset %}<p>@",
        "<?php $a = <<<END\nit's ?> here\n  END;\n?><p>@</p><?php echo 'a'; ?>",
        "<?if ($a > $b):?>@<?endif?>",
        "@ {{ f({'a': {'b': {'c': {'d': e}}}}) }} @",
        "@ {{!-- a }} b --}} @",
    ],
)
def test_the_code_of_a_site_stays(translate, page):
    assert translate("a.html", page.replace("@", "word")) == page.replace("@", "WORD")
