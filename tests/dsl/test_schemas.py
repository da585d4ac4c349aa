import pytest

import onnx_rules
from onnx_rules.dsl import schemas, signatures


@pytest.fixture
def fresh():
    caches = (schemas.history, signatures.signature)
    yield lambda: [cached.cache_clear() for cached in caches]
    for cached in caches:
        cached.cache_clear()


def test_the_carried_schemas_are_onnxs():
    """Other releases of onnx have corrected some schemas, so there only the versions must agree."""
    installed, carried = schemas.installed(), schemas.carried()
    if schemas.INSTALLED_OPSET == schemas.LANGUAGE_OPSET:
        assert carried == installed
    shared = min(schemas.INSTALLED_OPSET, schemas.LANGUAGE_OPSET)
    ours, theirs = (
        {(s["name"], s["version"]) for s in found if not s["domain"] and s["version"] <= shared}
        for found in (carried, installed)
    )
    assert ours == theirs


def test_a_newer_onnx_adds_versions_and_changes_none(fresh, monkeypatch):
    newest = schemas.history()["", "Abs"][-1]
    later = [{**newest, "deprecated": True}, {**newest, "version": 30}]
    monkeypatch.setattr(schemas, "INSTALLED_OPSET", 30)
    monkeypatch.setattr(schemas, "installed", lambda: later)
    fresh()
    assert schemas.history()["", "Abs"][-2:] == [newest, later[1]]


def test_the_newest_operators_are_known_under_any_onnx():
    assert len(onnx_rules.parse("Expm1@29(x) => Exp(x) - 1").describe()) == 1


@pytest.mark.parametrize(
    ("opset", "version"), [(9, 4), (13, 7), (24, 12), (25, 13), (27, 13), (29, 14)]
)
def test_the_ir_version_of_an_opset(opset, version):
    assert schemas.ir_version_for({"": opset, "com.example": 1}) == version
