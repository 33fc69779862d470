"""What a model cannot be trusted with: layout, placeholders, tags, numbers, capitals and terms.

`preparation` takes texts apart into sentences and words. `stand_ins` decides what the model sees in place of
each word, and finds that in its translation. `restoring` puts the real thing back, where `placement` says.
All of it is graph ops, so that an export does the same as Python. `checks` gives warnings afterwards.
"""
