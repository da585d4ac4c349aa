"""Puts off the import of sympy, which would be a third of the command's start-up.

onnx-ir imports it for arithmetic on named sizes, which the engine does itself. Only a process that
is ours alone does this.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

_NAME, _IMPORTER = "sympy", "onnx_ir"


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # the import system's questions
            raise AttributeError(name)
        self.withdraw()
        return getattr(importlib.import_module(_NAME), name)

    def withdraw(self) -> None:
        if sys.modules.get(_NAME) is self:
            del sys.modules[_NAME]


def _function(name: str) -> Any:
    return lambda *arguments: getattr(importlib.import_module(_NAME), name)(*arguments)


def import_onnx_ir() -> None:
    """onnx-ir keeps the stand-in, and everyone else gets the real module."""
    if _NAME in sys.modules or _IMPORTER in sys.modules:
        return
    stand_in = sys.modules[_NAME] = _StandIn(_NAME)
    # It puts these in a table as it is imported. Anything else that it asks for is the real thing.
    for name in ("Max", "Min", "Mod", "floor", "sqrt"):
        setattr(stand_in, name, _function(name))
    try:
        importlib.import_module(_IMPORTER)
    finally:
        stand_in.withdraw()
