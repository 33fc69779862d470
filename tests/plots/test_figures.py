import dataclasses
import subprocess
import sys
import warnings
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.colors import to_hex
from matplotlib.text import Text

from keras_transformer.errors import InputError
from keras_transformer.plots.images import figure_bytes, figure_pixels
from keras_transformer.plots.view import head_color

SOURCE = ["A", "skate", "·boarder", "jumps", ".", "</s>"]
TARGET = ["Ein", "Skater", "springt", ".", "</s>"]


def texts(artists):
    return [artist.get_text() for artist in artists]


@pytest.mark.parametrize(
    ("options", "kind", "index", "queries", "keys"),
    [
        ({}, "cross", 1, TARGET, SOURCE),
        ({"kind": "encoder"}, "encoder", 2, SOURCE, SOURCE),
        ({"kind": "decoder", "layer": 1}, "decoder", 0, TARGET, ["<s>", *TARGET[:-1]]),
    ],
)
def test_heat_maps_show_the_chosen_weights(attention, options, kind, index, queries, keys):
    *panels, _scale = attention.figure(**options).axes
    np.testing.assert_array_equal(
        [panel.images[0].get_array() for panel in panels], getattr(attention, kind)[index]
    )
    assert texts(panels[0].get_yticklabels()) == queries
    assert texts(panels[0].get_xticklabels()) == keys


def test_lines_show_the_encoder_weights_averaged_over_the_pieces(attention):
    (lines,) = attention.figure(word="skateboarder").axes[0].collections
    expected = attention.encoder[-1, :, 1:3].mean(axis=1)
    left_to_right = lines.get_colors()[np.argsort([end[0] for _, end in lines.get_segments()])]
    np.testing.assert_allclose(left_to_right[:, 3], expected.T.ravel() / expected.max(), rtol=1e-6)
    assert [to_hex(color) for color in left_to_right] == [head_color(head) for head in range(4)] * len(SOURCE)


@pytest.mark.parametrize(("heads", "sources", "targets"), [(1, 0, 0), (4, 2, 40), (6, 40, 2), (16, 12, 12)])
@pytest.mark.parametrize("word", [None, "</s>"])
@pytest.mark.filterwarnings("error::UserWarning")
def test_all_text_lies_inside_the_picture(make_attention, heads, sources, targets, word):
    attention = make_attention([" Wonderful"] * sources, [" Wunderbarerweise"] * targets, heads)
    figure = attention.figure(kind="cross", word=word)
    figure.draw_without_rendering()
    drawn = figure.get_tightbbox()
    assert figure.bbox_inches.padded(0.01).count_contains(drawn.corners()) == 4


def test_saves_by_suffix_and_leaves_nothing_else(attention, tmp_path):
    for name in ["a.PNG", "b.svg", "c.Html"]:
        attention.save(tmp_path / "new" / name)
    png, svg, page = sorted((tmp_path / "new").iterdir())
    assert png.read_bytes().startswith(b"\x89PNG")
    assert ElementTree.parse(svg).getroot().tag.endswith("svg")
    assert page.read_text(encoding="utf-8") == attention.html()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.jpg", {}, "must end in .png, .svg or .html"),
        ("a.png", {"kind": "self"}, "kind='self'"),
        ("a.png", {"layer": 0}, "from 1 to 2"),
        ("a.html", {"kind": "encoder", "layer": 4}, "from 1 to 3"),
        ("a.svg", {"word": "Skater"}, "'A', 'skateboarder', 'jumps'"),
        ("a.html", {"kind": "cross", "word": "jumps"}, "'Ein', 'Skater', 'springt'"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(attention, tmp_path, name, options, message):
    with pytest.raises(InputError, match=message):
        attention.save(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_weights_must_fit_the_tokens(attention):
    with pytest.raises(InputError, match=r"cross.shape` must be \(layers, heads, 5, 6\)"):
        dataclasses.replace(attention, cross=attention.cross.swapaxes(2, 3))


def test_pixels_are_rgb_even_when_training_diverged(attention):
    figure = dataclasses.replace(attention, cross=attention.cross * np.nan).figure()
    pixels = figure_pixels(figure, dpi=50)
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(
        pixels.shape, [50 * figure.get_figheight(), 50 * figure.get_figwidth(), 3], atol=1
    )
    assert pixels[0, 0].tolist() == [255, 255, 255]


@pytest.mark.parametrize("word", [None, "<"])
@pytest.mark.filterwarnings("error::UserWarning")
def test_markup_appears_as_typed_and_settings_stay(make_attention, word):
    typed = ["$\\nonsense$", "<", "</script>", "-->", "&amp;"]
    settings = matplotlib.rcParams.copy()
    figure = make_attention([f" {token}" for token in typed] + ["\x01"], []).figure(kind="encoder", word=word)
    ElementTree.fromstring(figure_bytes(figure, "svg"))
    assert set(typed) <= set(texts(figure.findobj(Text)))
    assert matplotlib.rcParams.copy() == settings


@pytest.mark.filterwarnings("error::UserWarning")
def test_chinese_uses_a_font_installed_after_matplotlib_listed_its_own(make_attention, monkeypatch):
    if not any("NotoSansCJK" in path for path in font_manager.findSystemFonts()):
        pytest.skip("Noto Sans CJK is not installed.")
    manager = font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [font for font in manager.ttflist if font.name == "DejaVu Sans"])
    figure = make_attention([" dog"], [" 狗", "跑"]).figure()
    figure_bytes(figure)
    assert texts(figure.axes[0].get_yticklabels()) == ["狗", "跑", "</s>"]


def test_missing_glyphs_warn_once_and_name_a_font(make_attention, monkeypatch):
    manager = font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [font for font in manager.ttflist if font.name == "DejaVu Sans"])
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    attention = make_attention([" cat"], [" 猫", "睡"])
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        figure_bytes(attention.figure())
        figure_bytes(attention.figure(kind="cross", word="猫"))
    (warning,) = caught
    assert "Install Noto Sans CJK" in str(warning.message)


def test_matplotlib_loads_only_to_draw_and_never_pyplot():
    script = """
import sys, types
import numpy as np

# A bare package, so that what Keras imports does not count.
package = sys.modules["keras_transformer"] = types.ModuleType("keras_transformer")
package.__path__ = sys.argv[1:]
from keras_transformer.plots.attention import Attention

attention = Attention("", ["</s>"], ["</s>"], *np.ones((3, 1, 1, 1, 1), np.float32))
attention.html()
assert "matplotlib" not in sys.modules
attention.figure()
assert not {"matplotlib.pyplot", "tensorflow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, *sys.modules["keras_transformer"].__path__], check=True)
