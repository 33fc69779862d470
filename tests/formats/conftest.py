import pytest
from fake_translators import Fake, shout

from keras_transformer import translate_document


@pytest.fixture
def translate(tmp_path):
    """`translate(name, text)` gives the translated text, by default in capitals, and keeps the warnings."""

    def run(name, text, translator=None, **options):
        source, run.output = tmp_path / name, tmp_path / f"translated-{name}"
        source.write_bytes(text if isinstance(text, bytes) else text.encode())
        run.warnings = translate_document(translator or Fake(shout), source, run.output, **options)
        return run.output.read_bytes().decode()

    return run
