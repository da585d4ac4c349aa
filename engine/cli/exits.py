"""The exit code of a command that ends in an error."""

import click

from ..errors import RewriteError, UsageError

INTERRUPTED = 130
_MAY_HAVE_WRITTEN = "onnx_rules.may_have_written"  # a key of click's `Context.meta`


def begin_writing() -> None:
    """Call before the first write. Exit code 2 promises that nothing was written."""
    click.get_current_context().meta[_MAY_HAVE_WRITTEN] = True


def exit_code(error: RewriteError, context: click.Context) -> int:
    """2 for a wrong call or rule file that was noticed before any write, and otherwise 1."""
    return 2 if isinstance(error, UsageError) and _MAY_HAVE_WRITTEN not in context.meta else 1
