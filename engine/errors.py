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
