"""The ways in which a back end fails to give results."""

from ..errors import RewriteError


class CannotRun(RewriteError):
    """A back end refuses a model or its inputs. The message is its reason."""


class Raised(CannotRun):
    """A call ended in an exception."""


class Crashed(CannotRun):
    """A call ended its process."""


class TooSlow(CannotRun):
    """A call was stopped at its time limit."""


class TooLarge(CannotRun):
    """A call asked for more memory than it may have."""


class InvalidModel(CannotRun):
    """A node breaks its operator's schema."""


class MissingKernel(CannotRun):
    """onnxruntime knows the operator, but does not implement it for these types or this opset."""


class NotKnown(CannotRun):
    """The model may be right, but has an operator, opset or IR version that the runtime lacks."""

    def __init__(self, reason: str, operator: str = "") -> None:
        super().__init__(reason)
        self.operator = operator  # if that is what it lacks


class NotInstalled(CannotRun):
    """A package that a runner imports as it loads is missing altogether."""
