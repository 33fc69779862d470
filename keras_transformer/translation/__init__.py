"""What joins text to an engine. Start at `Pipeline.translate`, in `pipeline.py`.

Every step is written in TensorFlow's ops, so that Python and an export run the same code. No text can make a
step fail, since a server puts the rows of many clients into one call. What is too long is cut and flagged.
"""
