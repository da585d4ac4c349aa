"""What a long job is doing, as records of the logger `onnx_rules`. The command prints them."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

QUIET_SECONDS = 5.0

logger = logging.getLogger("onnx_rules")
_subject = ContextVar("subject", default="the model")
_last_word = ContextVar("last_word", default=math.inf)  # only a file's job has a pulse


@contextmanager
def about(subject: str) -> Iterator[None]:
    token = _subject.set(subject)
    clock = _last_word.set(time.monotonic())
    try:
        yield
    finally:
        _subject.reset(token)
        _last_word.reset(clock)


def tell(text: str) -> None:
    if _last_word.get() < math.inf:
        _last_word.set(time.monotonic())
    logger.info("%s: %s", _subject.get(), text)


def pulse(template: str, *values: object) -> None:
    """Tell it only after a long silence. This is cheap enough to call for every node."""
    if time.monotonic() - _last_word.get() >= QUIET_SECONDS:
        tell(template.format(*values))
