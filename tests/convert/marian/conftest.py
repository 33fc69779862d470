import shutil

import pytest
from marian_models import Reference, write_trained

import keras_transformer


@pytest.fixture(scope="session")
def marian_folder(built_once):
    """What `save_pretrained` wrote of a briefly trained model. Do not change it."""
    return built_once("marian", write_trained)


@pytest.fixture
def marian_copy(marian_folder, tmp_path):
    return shutil.copytree(marian_folder, tmp_path / "marian")


@pytest.fixture(scope="session")
def hugging_face(marian_folder):
    return Reference(marian_folder)


@pytest.fixture(scope="session")
def imported(marian_folder):
    """It leaves the tag to each source. Do not change its weights."""
    return keras_transformer.import_pretrained(marian_folder, prefix="")
