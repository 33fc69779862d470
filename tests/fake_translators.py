"""Translators with no model, which keep to the same contract for markup as `Translator`."""

import html
import re

TAG = re.compile(r"(</?[gx]\b[^<>]*>)")


class Fake:
    """Applies `change` to the text between tags, and remembers what it was asked."""

    def __init__(self, change=str):
        self.change, self.calls, self.options = change, [], None

    def translate(self, texts, **options):
        self.calls.append(list(texts))
        self.options = options
        return list(map(self._translate, texts))

    def check(self, sources, translations, **options):
        return [["a number is missing."] if "404" in source else [] for source in sources]

    def _translate(self, text):
        if not TAG.search(text):
            return self.change(text)
        parts = TAG.split(text)
        parts[::2] = [
            part and html.escape(self.change(html.unescape(part)), quote=False) for part in parts[::2]
        ]
        return "".join(parts)


class Scripted(Fake):
    """Gives the translations that it is told to, tags and all."""

    def _translate(self, text):
        return self.change[text]


def shout(text):
    """Capitals, but for placeholders such as `%s`."""
    return re.sub(r"(?<!%)[a-z]", lambda match: match[0].upper(), text)
