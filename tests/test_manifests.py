"""A changed value in a manifest is noticed. `tests/released/` has manifests without their own checksum."""

import json
import shutil

import numpy as np
import pytest

from keras_transformer import InputError, Translator
from keras_transformer.manifests import read_versioned, write_versioned


@pytest.mark.parametrize(
    ("name", "written", "changed"),
    [
        ("model.json", '"num_heads": 2', '"num_heads": 4'),
        ("model.json", '"activation": "relu"', '"activation": "gelu"'),
        ("model.json", '"beam_size": 4', '"beam_size": 5'),
        ("tokenizer.json", '"prefix": null', '"prefix": "dog"'),
    ],
)
def test_a_changed_value_is_refused_until_the_checksum_is_deleted(
    model_folder, tmp_path, name, written, changed
):
    path = shutil.copytree(model_folder, tmp_path / "model") / name
    path.write_text(path.read_text().replace(written, changed))
    with pytest.raises(InputError, match=f"{name} is damaged: its values differ"):
        Translator.load(path.parent)
    path.write_text("".join(line for line in path.read_text().splitlines() if '"checksum"' not in line))
    Translator.load(path.parent)


def test_no_flipped_bit_changes_what_is_read(tmp_path):
    fields = {"rate": np.float32(0.1), "sizes": (1, 2), "terms": {"ä": None, 3: True}}
    write_versioned(tmp_path, "a.json", 1, fields, {"data": b"content"})
    written, (expected, files) = (tmp_path / "a.json").read_bytes(), read_versioned(tmp_path, "a.json", 1)
    for place in range(len(written)):
        damaged = bytearray(written)
        damaged[place] ^= 1 << place % 7
        (tmp_path / "a.json").write_bytes(damaged)
        try:
            found, found_files = read_versioned(tmp_path, "a.json", 1)
        except InputError:
            continue
        assert found.items() >= expected.items() and found_files == files


def test_another_layout_is_no_damage(tmp_path):
    write_versioned(tmp_path, "a.json", 1, {"loss": float("inf"), "text": "犬"})
    fields = json.loads((tmp_path / "a.json").read_text())
    text = json.dumps(fields, indent=8, sort_keys=True, ensure_ascii=False)
    (tmp_path / "a.json").write_text(text, encoding="utf-8", newline="\r\n")
    assert read_versioned(tmp_path, "a.json", 1)[0]["text"] == "犬"
