"""Printing. Names from models and rules stay text: no markup, no control characters."""

import json
import logging
from collections.abc import Callable, Mapping
from functools import partial

import click

from .. import progress
from ..report import plain as plain


def say(text: str = "", *, color: str | None = None, bold: bool = False, err: bool = False) -> None:
    """Print text of one or more lines. Pass a name through `plain` to keep it on its line."""
    lines = "\n".join(plain(line.expandtabs(4)) for line in text.split("\n"))
    click.echo(click.style(lines, fg=color, bold=bold) if color or bold else lines, err=err)


def complain(text: str) -> None:
    say(text, color="red", err=True)


def warn(text: str) -> None:
    say(text, color="yellow", err=True)


def show_progress(write: Callable[[str], None] | None = None) -> None:
    """By default on standard error."""
    put = write or partial(say, err=True)

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            put(plain(record.getMessage()))

    progress.logger.handlers[:] = [Handler()]
    progress.logger.setLevel(logging.INFO)


def say_json(record: Mapping[str, object]) -> None:
    """Print one object on one line of ASCII."""
    click.echo(json.dumps(record))
