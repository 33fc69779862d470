"""Notices about how a file is read."""

import functools
import logging


@functools.lru_cache(maxsize=256)
def notice_once(message: str) -> None:
    """Log a warning the first time only, since a corpus is read many times."""
    logging.getLogger(__name__).warning("%s", message)
