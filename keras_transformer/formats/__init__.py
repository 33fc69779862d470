"""File formats. Each has one module, which reads it as a corpus, rewrites it as a document, or does both.

`recognition.py` lists the formats and tells which one a file has. All of them read through `text.py`. What a
corpus reader does is described in `reading.py`, and what a document's `rewrite` does in `passages.py`.
"""
