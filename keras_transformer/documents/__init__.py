"""Translating the text of a document, and keeping everything else.

Each format is a function `rewrite(text, job)`, which hands the pieces of each passage to `job.translate` and
writes what comes back. It runs twice: first to collect what the model must translate, then to write that.
"""
