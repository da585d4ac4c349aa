from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest
import support
from distributed import Client, LocalCluster

from onnx_rules.errors import ModelError, UsageError
from onnx_rules.jobs.batch import rewrite_files


@pytest.fixture
def zoo(make):
    Path("my.rule").write_text("Neg(x) => Mul(x, -1)")
    originals = {name: make(f"zoo/{name}", "y = Neg(x)") for name in ("a.onnx", "sub/c.onnx")}
    Path("zoo/b.onnx").touch()
    return originals


def check(results, zoo, operator):
    assert [str(r.source) for r in results] == ["zoo/a.onnx", "zoo/b.onnx", "zoo/sub/c.onnx"]
    assert [r.ok for r in results] == [True, False, True]
    assert isinstance(results[1].error, ModelError) and results[1].destination is None
    for result, (name, before) in zip(results[::2], zoo.items(), strict=True):
        after = onnx.load(result.destination)
        assert result.destination == Path("out", name)
        assert support.operators(after) == result.report.operators_after == {operator: 1}
        support.assert_equivalent(before, after)


def test_in_this_process_and_in_threads(zoo, capfd):
    check(rewrite_files("zoo", "out", rules="my.rule"), zoo, "Mul")
    with ThreadPoolExecutor(2) as pool:
        check(rewrite_files([Path("zoo")], "out", rules=["my.rule"], executor=pool), zoo, "Mul")
    assert capfd.readouterr() == ("", "")


def test_a_wrong_call_raises(zoo):
    with pytest.raises(UsageError):
        rewrite_files("zoo", "out", rules="absent.rule")


def test_a_dask_worker_in_another_folder_sees_changed_rules(zoo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address="127.0.0.1:0",
        local_directory=tmp_path / "dask",
    )
    with cluster, Client(cluster) as client:
        monkeypatch.chdir(tmp_path)
        executor = client.get_executor()
        check(rewrite_files("zoo", "out", rules="my.rule", executor=executor), zoo, "Mul")
        Path("my.rule").write_text("Neg(x) => Div(x, -1)")
        check(rewrite_files("zoo", "out", rules="my.rule", executor=executor), zoo, "Div")
