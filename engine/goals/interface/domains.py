"""Finds one version of each domain for several models. The default domain has `goals/moving`."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from onnx_rules.dsl.signatures import signature

from ...errors import GoalError
from ...graph.body import opsets_of
from ...graph.traversal import model_nodes, root_graphs

# By onnx's schemas, the newer version only adds attributes and types to the older one.
_EXTENDED = {
    ("ai.onnx.ml", "LabelEncoder", 2, 4),
    ("ai.onnx.ml", "TreeEnsembleClassifier", 1, 3),
    ("ai.onnx.ml", "TreeEnsembleRegressor", 1, 3),
}


def common_versions(models: Mapping[str, ir.Model]) -> dict[str, int]:
    """For each other domain, the newest imported version at which all nodes keep their meaning.

    `models` go by what a message calls them.
    """
    imports = {name: opsets_of(model.graph) for name, model in models.items()}
    operators = {
        (node.domain, node.op_type, imports[name].get(node.domain, 1), name)
        for name, model in models.items()
        for node in model_nodes(model)
        if node.domain and node.op_identifier() not in model.functions
    }
    common = {}
    for domain in sorted({domain for opsets in imports.values() for domain in opsets} - {""}):
        imported = {opsets[domain] for opsets in imports.values() if domain in opsets}
        used = sorted(operator for operator in operators if operator[0] == domain)
        fitting = [new for new in imported if all(_means_the_same(*x[:3], new) for x in used)]
        if not fitting:
            users = ", and ".join(
                {version: f"{name} has {op} at {version}" for _, op, version, name in used}.values()
            )
            raise GoalError(f"one model cannot import {domain} at two versions: {users}")
        common[domain] = max(fitting)
    return common


def _means_the_same(domain: str, operator: str, old: int, new: int) -> bool:
    before, after = signature(domain, operator, old), signature(domain, operator, new)
    if before is None or after is None:
        return old == new
    return before is after or (domain, operator, before.version, after.version) in _EXTENDED


def import_at(model: ir.Model, versions: Mapping[str, int]) -> None:
    """The model imports all of these domains, and its functions follow for those that they do."""
    for graph in root_graphs(model):
        for domain, version in versions.items():
            if domain and (graph is model.graph or domain in graph.opset_imports):
                graph.opset_imports[domain] = version
