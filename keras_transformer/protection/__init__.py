"""What a model cannot be trusted with: layout, placeholders, tags, numbers, capitals and terms.

The steps, in the order in which `translation/pipeline.py` takes them:

1. `preparing.split_texts` finds the layout, the spans and the sentences, by the rules of `spans` and `icu`.
2. `preparing.protect` reads their words, and marks those that must come back.
3. `prefixes.take_prefixes` finds the words that the user's own beginning of a translation already has.
4. `retrying.search_until_kept` shows the model stand-ins for those words, until its translation keeps them.
5. `restoring.restore` puts the real words and the tags into each translation, where `placing` says.
6. `restoring.join_texts` puts the sentences back into their layout.

All of that is graph ops, so that an export does the same as Python. `checks` gives warnings afterwards.
"""
