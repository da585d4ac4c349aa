"""The names in `--without`."""

from collections.abc import Callable, Iterable, Sequence

import onnx_ir as ir

from onnx_rules.dsl import patterns
from onnx_rules.dsl.diagnostics import nearest
from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.signatures import operator_names

from ..errors import UsageError
from ..graph.traversal import model_nodes


def dotted(name: str) -> str:
    return name.replace("::", ".").replace(":", ".")


def check_unwanted(
    names: Sequence[str], rules: Callable[[], Iterable[Rule]], models: Iterable[ir.Model]
) -> None:
    """A misspelt name would be a goal that every model meets.

    A bare name is that of a standard operator, of one that a rule rewrites, or of a function or an
    operator in one of the models. Rules and models are only read as far as that takes.
    """
    known = {*operator_names(), *operator_names("ai.onnx.ml")}
    bare = [name for name in names if "." not in dotted(name)]
    if known.issuperset(bare):
        return
    roots = (root for rule in rules() for root in rule.roots)
    known.update(node.signature.name for root in roots for node in patterns.head_nodes(root))
    unread = iter(models)
    for name in bare:
        while name not in known:
            if (model := next(unread, None)) is None:
                hint = nearest(name, sorted(known)) or "give its domain too, as in com.example.Op"
                raise UsageError(f"unknown operator {name!r}; {hint}")
            known.update(node.op_type for node in model_nodes(model))
            known.update(function.name for function in model.functions.values())
