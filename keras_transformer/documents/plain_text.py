"""Plain text, in which each line is a passage."""

from keras_transformer.documents.job import Job
from keras_transformer.documents.pieces import spelled


def rewrite(text: str, job: Job) -> str:
    lines = enumerate(text.split("\n"), 1)
    return "\n".join(spelled(job.translate([line], number) or [line]) for number, line in lines)
