"""Keeps multi-device configuration through edits: where a node runs, and how tensors are split."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import onnx_ir as ir

from .wiring import each_use


def place_like(original: ir.Node, nodes: Sequence[ir.Node]) -> None:
    """New nodes run where `original` does, and split the inputs that they share with it alike."""
    for node in nodes if original.device_configurations else ():
        node.device_configurations = node.device_configurations or tuple(
            replace(c, sharding_specs=tuple(s for s in c.sharding_specs if s.value in node.inputs))
            for c in original.device_configurations
        )


@contextmanager
def keeping_sharding(node: ir.Node) -> Iterator[None]:
    """While its inputs are rearranged. onnx-ir would forget how one is split that changes place."""
    before = node.device_configurations
    yield
    ends = (*node.inputs, *node.outputs)
    node.device_configurations = tuple(
        replace(c, sharding_specs=tuple(s for s in c.sharding_specs if s.value in ends))
        for c in before
    )


def pass_sharding(old: ir.Value, new: ir.Value) -> None:
    """`new` is about to stand for `old`. onnx-ir would forget how that is split."""
    for node, _ in each_use(old):
        if node.device_configurations:
            node.device_configurations = tuple(
                replace(c, sharding_specs=_with(c, _specs(c, old), new, without=old))
                for c in node.device_configurations
            )
    maker, heir = old.producer(), new.producer()
    if maker is not None and heir is not None and maker.device_configurations:
        specs = {c.configuration: _specs(c, old) for c in maker.device_configurations}
        heir.device_configurations = tuple(
            replace(c, sharding_specs=_with(c, specs.get(c.configuration, []), new))
            for c in heir.device_configurations
        )


def _specs(configuration: ir.NodeDeviceConfiguration, value: ir.Value) -> list[ir.ShardingSpec]:
    return [spec for spec in configuration.sharding_specs if spec.value is value]


def _with(
    configuration: ir.NodeDeviceConfiguration,
    specs: list[ir.ShardingSpec],
    value: ir.Value,
    without: ir.Value | None = None,
) -> tuple[ir.ShardingSpec, ...]:
    """Its specs, and `specs` applied to `value` unless that has its own."""
    added = [] if _specs(configuration, value) else [replace(s, value=value) for s in specs]
    return *(spec for spec in configuration.sharding_specs if spec.value is not without), *added
