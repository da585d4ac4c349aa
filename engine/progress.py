"""What a long job is doing, as records of the logger `onnx_rules`. The command prints them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger("onnx_rules")
_subject = ContextVar("subject", default="the model")


@contextmanager
def about(subject: str) -> Iterator[None]:
    token = _subject.set(subject)
    try:
        yield
    finally:
        _subject.reset(token)


def tell(text: str) -> None:
    logger.info("%s: %s", _subject.get(), text)
