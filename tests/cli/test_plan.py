from pathlib import Path

import pytest

from onnx_rules.errors import UsageError
from onnx_rules.jobs.batch_plan import plan


@pytest.fixture(autouse=True)
def tree():
    for name in "a/m.onnx a/sub/N.ONNX a/t.onnxtxt a/m.onnx.data a/.git/x.onnx b/m.onnx".split():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("empty").mkdir()
    Path("link.onnx").symlink_to("b/m.onnx")
    Path("a/loop").symlink_to(".")


def destinations(paths, output, in_place=False):
    return [str(task.destination) for task in plan(paths, output, in_place, dry_run=False)]


@pytest.mark.parametrize(
    ("paths", "output", "expected"),
    [
        (["a/m.onnx"], "x.onnx", ["x.onnx"]),
        (["a/m.onnx"], "empty", ["empty/m.onnx"]),
        (["a/m.onnx"], "new/", ["new/m.onnx"]),
        (["a"], "out", ["out/m.onnx", "out/t.onnxtxt", "out/sub/N.ONNX"]),
        (["a"], "a/sub", ["a/sub/m.onnx", "a/sub/t.onnxtxt"]),
        (["a/sub", "b", "link.onnx"], "out", ["out/sub/N.ONNX", "out/b/m.onnx", "out/link.onnx"]),
    ],
)
def test_where_results_go(paths, output, expected):
    assert destinations(paths, output) == expected


def test_in_place_takes_each_model_once():
    assert destinations(["b", "b/m.onnx", "link.onnx"], None, in_place=True) == ["b/m.onnx"]


@pytest.mark.parametrize(
    ("paths", "output", "cause"),
    [
        (["a"], None, "say where"),
        (["nothing.onnx"], "out", "no such file"),
        (["empty"], "out", "no .onnx"),
        (["a"], "a", "only --in-place"),
        (["b/m.onnx"], "b/../b/m.onnx", "only --in-place"),
        (["link.onnx"], "b/m.onnx", "only --in-place"),
        (["a/m.onnx", "b/m.onnx"], "out", "would both go to"),
        (["a"], "b/m.onnx", "need a folder"),
    ],
)
def test_wrong_calls(paths, output, cause):
    with pytest.raises(UsageError, match=cause):
        destinations(paths, output)
