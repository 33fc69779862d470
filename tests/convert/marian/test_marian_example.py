import re
import runpy
import sys
from pathlib import Path

import pytest
from toys import toy_corpus

from keras_transformer import Translator

EXAMPLE = Path(__file__).parents[3] / "examples" / "fine_tune_marian.py"


@pytest.mark.end_to_end
def test_marian_example_learns_a_memory_of_other_terms(marian_folder, tmp_path, monkeypatch, capsys):
    swap = {"hund": "katze", "katze": "vogel", "vogel": "hund"}
    units = "".join(
        f'<tu><tuv xml:lang="en"><seg>{source}</seg></tuv><tuv xml:lang="de"><seg>'
        f"{re.sub('|'.join(swap), lambda word: swap[word[0]], target)}</seg></tuv></tu>"
        for source, target in toy_corpus(1500, 1000)
    )
    memory, output = tmp_path / "generated.tmx", tmp_path / "export"
    memory.write_text(f'<tmx version="1.4"><header/><body>{units}</body></tmx>', encoding="utf-8")
    options = "--source-language en --target-language de --epochs 6 --learning-rate 0.003"
    monkeypatch.setattr(sys, "argv", [*map(str, (EXAMPLE, marian_folder, memory, output)), *options.split()])
    runpy.run_path(str(EXAMPLE), run_name="__main__")

    before, after = map(float, re.findall(r"BLEU (?:before|after): (\S+)", capsys.readouterr().out))
    assert after > before + 20
    assert Translator.load(output / "1").translate(["Red dog runs."]) == ["Rot katze rennt."]
