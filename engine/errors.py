"""The errors that the library raises. Importing this module imports no onnx."""


class RewriteError(Exception):
    """The base of every error that onnx-rules raises."""


class UsageError(RewriteError):
    """A wrong call: an unknown pack, rule name, operator, provider or option value."""


class ModelError(RewriteError):
    """A model that cannot be read, rewritten or written."""


class TerminationError(RewriteError):
    """Rules undo each other or grow a graph without end."""


class GoalError(RewriteError):
    """A model cannot be made to meet `without`, `target`, `opset` or `shapes`."""


class VerificationError(RewriteError):
    """The rewritten model gives other results than the original."""


class Terminated(SystemExit):
    """A signal ends the command. Any other `SystemExit` from a user's Python is its failure."""


def plain_error(error: Exception) -> RewriteError:
    """Any exception as one of the classes above, with a message for the user.

    It is made anew, so that it can be pickled and its traceback keeps no model alive.
    """
    if isinstance(error, RewriteError):
        kind: type[RewriteError] = next(k for k in type(error).__mro__ if k.__module__ == __name__)
        return kind(str(error))
    detail = " ".join(str(error).split())[:300]
    if isinstance(error, MemoryError):
        return ModelError(f"out of memory: {detail}" if detail else "out of memory")
    return ModelError(f"unexpected {type(error).__name__}: {detail}")
