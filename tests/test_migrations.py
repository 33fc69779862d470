"""The migrations that no file in `tests/released/` needs."""

import shutil
from pathlib import Path

from keras_transformer import Translator
from keras_transformer.manifests import read_versioned, write_versioned
from keras_transformer.options.training import Configuration
from keras_transformer.storage.training_folder import TrainingFolder
from keras_transformer.training import defaults
from keras_transformer.training.resuming import with_saved_options

FIRST_RELEASE = Path(__file__).parent / "released" / "v1"


def test_a_stored_number_above_todays_limit_is_lowered_to_it(tmp_path):
    folder = shutil.copytree(FIRST_RELEASE / "model", tmp_path / "model")
    fields, _ = read_versioned(folder, "model.json", 1)
    fields["search"]["max_extra_tokens"] = 2**31 - 1
    write_versioned(folder, "model.json", 1, fields)
    options = Translator.load(folder).options
    assert (options.max_extra_tokens, options.beam_size) == (100_000, 3)


def test_a_run_from_before_row_widths_keeps_its_one_width():
    options = with_saved_options(Configuration(), TrainingFolder(FIRST_RELEASE / "adam"))
    choices = defaults.for_row_widths(words=10**8)
    assert choices["row_widths"] > 1
    assert defaults.pick(options, choices).row_widths == 1
