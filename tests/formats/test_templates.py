"""Template languages in files that are named `.html`. Each `word` is prose, and all else is code."""

import time

import pytest
from fake_translators import Fake, Scripted

from keras_transformer import InputError
from keras_transformer.formats import templates

TEMPLATES = {
    "blade": r"""@extends('layouts.app')
@section('title', 'Home')
@push('scripts') let a = 1; @endpush
@section ('content')
@php
    $a = ['b' => "</p>"]; // it's @php code
@endphp
@php($b = $a->c())
@if ($user->age > 17 && in_array($a, ['x)', "y\""]))
    word {{ $user->name }} word {!! $a->html('<b>') !!} word
@elseif (count($a) < 2) word @else word @endif
<ul>@foreach ($a as $b => $c)<li @class(['a' => $b->c > 1]) title="word">word</li>@endforeach</ul>
@forelse($a as $b) word @break @empty word @endforelse
@guest word @endguest @admin word @elseadmin word @endadmin
<form>@csrf word @datetime($a->b) @{{ raw }} word {{-- a </p> note --}} word</form>
@include('a.b', [
    'c' => fn ($d) => $d->e, // it's code
])
<x-alert :title="$a->b" @click="open = a > b">word</x-alert>
@stop""",
    "razor": """@page "/a"
@model IEnumerable<Shop.Item>
@using Shop.Models
@inject IClock clock
<p>word @Model.Name word @item.Price.ToString("c") word @(a < b ? "x" : "y") word @name word</p>
@* a <b>note</b> *@ word @await Html.PartialAsync("_a", new { b = 1 })
<p>word@(a.b)</p><p>@Html.DisplayFor(m => m.Items[0].Name) word @ViewData["title"] word @Model?.Name</p>""",
    "angular": """@let a = b.c + 1;
<p *ngIf="a > b" [title]="c" (click)="d()">word {{ a | date:'short' }} word &#123; &#64;</p>""",
    "erb": "<% if a > b %>word <%= `a ${b}` %> word<% end %><%- include('a') %><%-- <%= a %> b --%>word",
    "handlebars": "{{#if a}}word{{else}}word{{/if}}{{> row a=b}} word {{! a note }} word",
    "go": '{{- if gt .A 1 -}}word{{ end }}{{/* <p>a</p> {b} */}}word {{`raw`}} {{ template "a" . }}',
    "thymeleaf": """<p th:text="${a > b}">word [[${user.name}]] word [(#{a.b})] word [[@{/a}]]</p>
[# th:each="a : ${b}"] word [/]""",
    "vue": """<template><p v-if="a > b" @click.stop="c" #item="{ d }">word {{ a ? `b ${c}` : 'd' }}</p>
</template>
<template lang="pug">p(v-if="a") b</template><i18n>{"en": {"a": "b"}}</i18n>""",
    "svelte": """{#if a > b}word {name} word{:else if c}word{/if}
{#each a as { b }, i (b)}word{/each}
<button on:click={() => a > b} title="word {c}" {...rest}>word</button><button>
{ a ? `b${c}` : '</b>' } {@html d}</button>""",
    "smarty": """{* a <b>note</b> *}{if $a->b > 1}word {$name|escape:'html'} word{else}word{/if}
{include file="a.tpl"}{php} echo "a"; {/php}{literal}<style>a { b: c }</style>{/literal}word""",
    "freemarker": """<#-- a <b>note</b> -->
<#if (a > b) && c == "d>">word ${user.name!"you"} word<#else>word</#if>
<@page.row a="b"/>word <@a>word</@a> [#list a as b]word [=b.c][/#list]""",
    "velocity": """## a note
word #if ($a > 1) word $user.name word $!a.get("b") #else word #end #set($a = "b") #* a note *#""",
    "mako": """<%inherit file="a.html"/><%def name="a(b)">word</%def>
% for a in b:
word ${a | h} word
% endfor
<% c = 1 %>[% IF a %]word [% a.b %][% END %]""",
}


@pytest.mark.parametrize("language", TEMPLATES)
def test_only_the_prose_changes(translate, language):
    page = TEMPLATES[language]
    assert translate("a.html", page) == page.replace("word", "WORD")
    assert not translate.warnings


@pytest.mark.parametrize(
    "block",
    [
        '@{ ViewData["Title"] = "a"; }',
        "@if (a > b)\n{\n var c = 1; <p>word</p>\n}\nelse { Run(); }",
        "@foreach (var a in b) { <li>@a</li> }",
        "@code { int a; }",
        "@section Scripts { word }",
        "@for (a of b; track a.id) { word } @empty { word }",
        "@defer { word }",
    ],
)
def test_a_block_of_razor_or_angular_is_refused_unless_it_is_an_example(translate, block):
    with pytest.raises(InputError, match="line 2: this is a block of Razor or Angular"):
        translate("a.html", f"<p>word</p>\n{block}")
    example = f"<pre>{block.replace('<', '&lt;')}</pre><style>@media (a) {{ b {{ c: d }} }}</style>"
    assert translate("a.html", f"{example}<p>word") == f"{example}<p>WORD"


def test_an_address_or_a_mention_stays_within_its_sentence(translate):
    translator = Fake()
    translate(
        "a.html", "<p>ask a@if.org or @guest (our host), @php or @endre at https://a.b/@c now", translator
    )
    one, two, three, four = (f'<x id="{number}"/>' for number in range(1, 5))
    assert translator.calls == [
        [f'<g id="0">ask a@if.org or {one} (our host), {two} or {three} at {four} now</g>']
    ]


@pytest.mark.parametrize(
    "page",
    [
        "a @auth b @else c @endauth",
        "a {strip} b {else} c {/strip}",
        "a {#if x} b {:else} c {/if}",
        "a <#if x> b <#else> c </#if>",
        "a #if ($x) b #else c #end",
        "a @if ($x) b @elseif ($y) c @endif",
    ],
)
def test_no_word_moves_over_a_statement(translate, page):
    translate("a.html", page, translator := Fake())
    assert translator.calls == [["a", "b", "c"]]


def test_a_translation_neither_joins_a_statement_nor_makes_one(translate):
    words = {
        "a.": "x",
        "!b": "y",
        "c": "@php {d} $e",
        '<g id="0">d <x id="1"/></g>': '<g id="0">x<x id="1"/>y</g>',
    }
    result = translate("a.html", "@if ($a)a.@else!b @endif<p>c<p>d @name", Scripted(words))
    assert result == "@if ($a)x @else y @endif<p>&#64;php &#123;d&#125; &#36;e<p>x @name y"


@pytest.mark.parametrize(
    "code", ["{items.map(item => <b>{item}</b>)}", "@if (open > 1", "{n, plural, =1 {one} other {many}}"]
)
def test_what_cannot_be_taken_apart_is_counted_as_left(translate, caplog, code):
    caplog.set_level("INFO")
    assert translate("a.html", f"<p>{code}</p><p>word</p>") == f"<p>{code}</p><p>WORD</p>"
    assert "1 translated, 0 reused from the memory, 1 left untranslated" in caplog.text


@pytest.mark.parametrize(
    "start",
    [
        "@if (a) /* note */ {",
        "@if (a) // note\n{",
        "@if (a) @* note *@ {",
        "@if (a) <!-- note --> {",
        "@if /* note */ (a) {",
        "@if (Model.Is<Shop>()) {",
        "@if (a) {{{ b }}",
        "@foreach (var a in new List<string>()) {",
        "@await foreach (var a in b) {",
        "@helper Row(int a) {",
        "@try // note\n{",
        "@code @* note *@ {",
        "word@if (a) {",
        "@Html.Grid(a, @<p>word</p>)",
        "@If a Then\n<p>word</p>\nEnd If",
    ],
)
@pytest.mark.parametrize("name", ["a.html", "a.md"])
def test_a_block_is_refused_however_its_start_is_written(translate, name, start):
    with pytest.raises(InputError, match="line 2: this is a block of Razor or Angular"):
        translate(name, f"<div>word\n{start}\n<p>word</p> count++; <p>word</p>\n}}</div>")


@pytest.mark.parametrize(
    "page",
    [
        "@if ($a) {name} word @else {{ $b }} word @endif",
        r"@can (App\Post::class) word @endcan @includeWhen (true, 'a') word",
        '<p>@Html.Raw(Model.Get<Table>("a")) word {f<T>(a)} word',
        '<p>@Model!.Name word @Model.Get<Shop>("a") word',
        "@page\nword\n@using shop\nword\n@inherits myBase\nword\n@preservewhitespace true\nword",
        r"<p>word \(a + b\) word \[a\] word $$\frac{a}{b} + c$$ word $x^2 + y$ word $$ word $$$",
        "<p>word $x + y$ word $f(a) = 2b$, word $5 word 6$ word $5 word $6 word",
        "<p>\n## word</p><p>[@ann, word] [#word word] [=word word] #word",
    ],
)
def test_code_and_prose_that_look_alike_are_told_apart(translate, page):
    assert translate("a.html", page) == page.replace("word", "WORD")
    assert not translate.warnings


def test_a_hashtag_or_a_percentage_is_prose(translate):
    assert translate("a.html", "<p>#endgame, 5\n% for all") == "<p>#ENDGAME, 5 % FOR ALL"


@pytest.mark.parametrize(
    "kept",
    ["{so he says}", "{red, green}", "{東京}", "{a ? 'one item' : b}", "@ann(our own host)", "@(at the inn)"],
)
@pytest.mark.parametrize("page", ["<p>word {} word</p>", '<div><img alt="word {} word"></div>'])
@pytest.mark.parametrize("name", ["a.html", "a.md"])
def test_prose_that_may_be_code_counts_as_left(translate, caplog, name, page, kept):
    caplog.set_level("INFO")
    assert translate(name, page.format(kept)) == page.format(kept).replace("word", "WORD")
    assert "1 left untranslated" in caplog.text


@pytest.mark.parametrize(
    "part", ["@if /* ", "@if //", "@a.b( ", "@if (a) ", "\\( ", "$$ ", "{a ", "@a<B", "% ", "[=a", "a, "]
)
def test_time_grows_with_the_length(part):
    start, text = time.process_time(), part * 20_000
    templates.find_block(text)
    templates.holds_prose(templates.hide(f"{{{text}}}", templates.IN_HTML))
    assert time.process_time() - start < 5
