"""The SavedModels that releases wrote must give their models back, and still be served alike."""

from pathlib import Path

import numpy as np
import pytest
from serving_session import open_session

from keras_transformer import Translator

FIXTURES = Path(__file__).parent
TEXTS = ["Red dog runs.", "Big cat sings here. Bird runs today."]
every_release = pytest.mark.parametrize("release", ["v1", "v2"])


@every_release
def test_an_export_gives_back_the_model_from_which_it_was_made(release):
    exported = Translator.load(FIXTURES / release / "export")
    original = Translator.load(FIXTURES / release / "model")
    assert exported.model.architecture() == original.model.architecture()
    assert exported.tokenizer.fingerprint() == original.tokenizer.fingerprint()
    assert exported.options == original.options.replace(protect=release == "v1", glossary=None)
    np.testing.assert_equal(exported.model.get_weights(), original.model.get_weights())


@pytest.mark.end_to_end
@every_release
def test_its_stored_graph_scores_as_the_rebuilt_model_does(release):
    scores = Translator.load(FIXTURES / release / "export").score(TEXTS, TEXTS[::-1])
    with open_session(FIXTURES / release / "export" / "1") as session:
        served = session.run("score", source=TEXTS, target=TEXTS[::-1])
    assert served["log_probability"] == pytest.approx([score.log_probability for score in scores], abs=1e-3)
