"""Writes a SavedModel export of a release's `model`, for `test_exports.py`.

`v1/export` is its output under commit fb0feea, and `v2/export` under d94e1a4. They are never written again.

    PYTHONPATH=CHECKOUT python write_exports.py v1
"""

import sys

from keras_transformer import Translator

# Protection would only make the graph larger. The first release had none.
OPTIONS = {"v1": {}, "v2": {"protect": False, "glossary": None}}

if __name__ == "__main__":
    release = sys.argv[1]
    Translator.load(f"{release}/model").export(f"{release}/export", **OPTIONS[release])
