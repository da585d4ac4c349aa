"""Real processes that write one destination."""

import os
import subprocess
import sys
from contextlib import contextmanager

import onnx
import pytest
import support
from storage import samples

from onnx_rules import storage
from onnx_rules.errors import ModelError

# Saves a model. It says when it has to wait for the lock, and waits for a line before each rename.
WRITER = """
import fcntl, os, sys
from onnx_rules import storage

def flock(descriptor, how, real=fcntl.flock):
    try:
        real(descriptor, how | fcntl.LOCK_NB)
    except BlockingIOError:
        print("waiting", flush=True)
        real(descriptor, how)

def replace(old, new, real=os.replace):
    print("renaming", os.path.basename(new), flush=True)
    sys.stdin.readline()
    real(old, new)

fcntl.flock, os.replace = flock, replace
storage.save(storage.load(sys.argv[1]), sys.argv[2])
"""


@contextmanager
def writer(folder, seed, data):
    source = samples.write(samples.network(seed), folder / str(seed) / "m.onnx", data)
    command = [sys.executable, "-c", WRITER, source, folder / "out" / "m.onnx"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def pause_between_data_and_model(process):
    assert process.stdout.readline() == "renaming m.onnx.data\n"
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "renaming m.onnx\n"


@pytest.mark.parametrize("data", ["w.bin", None])
def test_the_second_writer_waits_for_the_first(tmp_path, data):
    with writer(tmp_path, 1, "w.bin") as first:
        pause_between_data_and_model(first)
        with writer(tmp_path, 2, data) as second:
            assert second.stdout.readline() == "waiting\n"
            for process in (first, second):
                process.communicate(timeout=60)
                assert process.returncode == 0
    assert samples.first_weight(tmp_path / "out" / "m.onnx") == samples.weight("w", 2).raw_data
    assert sorted(os.listdir(tmp_path / "out")) == ["m.onnx", "m.onnx.data"]


def test_a_killed_writer_blocks_nobody(tmp_path):
    with writer(tmp_path, 1, "w.bin") as first:
        pause_between_data_and_model(first)
    with writer(tmp_path, 2, "w.bin") as second:
        assert "waiting" not in second.communicate(timeout=60)[0]
    assert samples.first_weight(tmp_path / "out" / "m.onnx") == samples.weight("w", 2).raw_data


def test_in_place_names_no_data_that_another_writer_has_replaced(tmp_path):
    path = samples.write(samples.network(), tmp_path / "m.onnx", "m.onnx.data")
    slow, fast = storage.load(path), storage.load(path)
    samples.change_weight(fast, 7)
    storage.save(fast, path)
    with pytest.raises(ModelError, match=r"m\.onnx\.data has changed"):
        storage.save(slow, path)
    assert samples.first_weight(path) == samples.weight("w", 7).raw_data


def test_a_reader_takes_no_data_of_a_newer_model(tmp_path, monkeypatch):
    path = samples.write(samples.network(), tmp_path / "m.onnx", "m.onnx.data")
    newer = storage.load(samples.write(samples.network(7), tmp_path / "new" / "m.onnx", "w.bin"))
    real = storage.read.DataFiles

    def after_a_write(path):
        monkeypatch.undo()
        storage.save(newer, path)
        return real(path)

    monkeypatch.setattr(storage.read, "DataFiles", after_a_write)
    with pytest.raises(ModelError, match="has changed"):
        storage.load(path)


@pytest.mark.parametrize("change", ["overwritten", "relinked"])
def test_in_place_spares_a_model_that_was_saved_meanwhile(tmp_path, change):
    """The model is small, so nothing is read from its file again when it is written."""
    path = tmp_path / "m.onnx"
    old, new = (
        support.model(f"g (float x) => (float y) {{ y = {f}(x) }}") for f in ("Neg", "Sqrt")
    )
    onnx.save(old, tmp_path / "1.onnx")
    onnx.save(new, tmp_path / "2.onnx")
    path.symlink_to("1.onnx")
    stored = storage.load(path)
    if change == "relinked":
        path.unlink()
        path.symlink_to("2.onnx")
    else:
        onnx.save(new, path)
    with pytest.raises(ModelError, match=r"m\.onnx has changed"):
        storage.save(stored, path)
    assert onnx.load(path) == new


@pytest.mark.parametrize("name", ["m.orig", "backup"])
def test_a_copy_under_any_name_keeps_its_data(tmp_path, name):
    path = samples.write(samples.network(1), tmp_path / "m.onnx", "m.onnx.data")
    (tmp_path / name).write_bytes(path.read_bytes())
    stored = storage.load(path)
    samples.change_weight(stored, 7)
    storage.save(stored, path)
    assert samples.first_weight(path) == samples.weight("w", 7).raw_data
    assert samples.first_weight(tmp_path / name) == samples.weight("w", 1).raw_data
