"""The interactive page, driven in Chromium."""

import shutil

import numpy as np
import pytest

playwright = pytest.importorskip("playwright.sync_api")

QUIET_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium")
    if executable is None:
        pytest.skip("There is no `chromium` on PATH to drive the page.")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable, args=QUIET_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Open HTML from a file, and fail the test if it logs an error or requests anything else."""
    path = tmp_path / "page.html"
    page = browser.new_page(offline=True)
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))  # Blocked requests are logged here.

    def show(html):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert requests == [path.as_uri()]
    assert errors == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def labels(page, side):
    return page.locator(f"#{side} .piece").all_text_contents()


def drawn_heads(page):
    return set(page.locator("line").evaluate_all("lines => lines.map(line => +line.dataset.head)"))


def assert_lines_show(page, weights):
    """The lines, top to bottom, are as opaque as `weights` of shape `(heads, other tokens)`."""
    lines = page.locator("line").evaluate_all(
        "lines => lines.map(line => ['y1', 'y2', 'stroke-opacity'].map(name => +line.getAttribute(name)))"
    )
    expected = weights.T.ravel() / weights.max()
    np.testing.assert_allclose([line[2] for line in sorted(lines)], expected[expected > 0], atol=0.02)


def test_pointing_at_a_word_shows_its_lines(show, attention):
    page = show(attention.html())
    overview = page.locator("line").count()
    button(page, "Skater").hover()
    assert_lines_show(page, attention.cross[-1, :, 1])
    button(page, "jumps").hover()
    assert_lines_show(page, attention.cross[-1, :, :, 3])
    page.locator("h1").hover()
    assert page.locator("line").count() == overview == attention.cross[-1].size


def test_the_keyboard_reaches_the_words(show, attention):
    page = show(attention.html(kind="encoder", layer=2))
    page.locator("#queries .word").first.focus()
    page.keyboard.press("Tab")
    assert_lines_show(page, attention.encoder[1, :, 1:3].mean(axis=1))


def test_kind_and_layer_can_be_picked(show, attention):
    page = show(attention.html(word="jumps"))
    assert page.locator("#layers button").all_text_contents() == ["1", "2", "3"]
    assert_lines_show(page, attention.encoder[2, :, 3])

    button(page, "Decoder self-attention").click()
    assert page.locator("#layers [aria-pressed=true]").text_content() == "2"
    assert labels(page, "keys") == ["<s>", "Ein", "Skater", "springt", "."]
    button(page.locator("#queries"), "springt").click()
    button(page, "1").click()
    assert_lines_show(page, attention.decoder[0, :, 2])


def test_heads_switch_off_and_on(show, attention):
    page = show(attention.html())
    button(page, "Head 2").click()
    assert drawn_heads(page) == {1, 3, 4}
    button(page, "None").click()
    button(page, "Head 3").click()
    assert drawn_heads(page) == {3}
    button(page, "All").click()
    assert drawn_heads(page) == {1, 2, 3, 4}


@pytest.mark.parametrize("inline", [False, True])
def test_text_appears_as_typed(show, make_attention, inline):
    typed = ["你好", "$data", "${x}", "<", "</script>", "<!--<script>", "</title>", '"&amp;', "<img src=x>"]
    tokens = [f" {token}" for token in typed]
    attention = make_attention(tokens, tokens)
    if inline:
        page = show(f'<meta charset="utf-8">{attention._repr_html_()}').frames[1]
    else:
        page = show(attention.html())
    assert labels(page, "queries") == labels(page, "keys") == [*typed, "</s>"]
    assert page.locator("header > *").all_text_contents() == [" ".join(typed)] * 2


def test_inline_pages_are_independent_and_fit_their_frames(show, attention):
    page = show(f'<meta charset="utf-8">{attention._repr_html_() * 2}')
    first, second = page.frames[1:]
    button(first, "Head 1").click()
    assert drawn_heads(first) == {2, 3, 4}
    assert drawn_heads(second) == {1, 2, 3, 4}
    assert first.evaluate("innerHeight - document.body.offsetHeight") == 1
