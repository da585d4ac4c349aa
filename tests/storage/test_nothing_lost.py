import errno
import os
import resource
from itertools import count

import onnx
import pytest
import support
from storage import samples

from onnx_rules import storage
from onnx_rules.errors import ModelError
from onnx_rules.storage import atomic

OLD, NEW = samples.weight("w", 0).raw_data, samples.weight("w", 7).raw_data


def changed(path, seed=7):
    stored = storage.load(path)
    samples.change_weight(stored, seed)
    return stored


def one_file(folder):
    return samples.write(samples.network(), folder / "m.onnx"), []


def own_data(folder):
    return samples.write(samples.network(), folder / "m.onnx", "m.onnx.data"), []


def shared_data(folder):
    path, _ = own_data(folder)
    (folder / "twin.onnx").write_bytes(path.read_bytes())
    return path, [folder / "twin.onnx"]


def at_each_step(patch, action):
    """Call `action` before and after everything that changes the disk."""

    def watched(function):
        def call(*args, **options):
            action()
            result = function(*args, **options)
            action()
            return result

        return call

    for name in ("replace", "link", "fsync"):
        patch.setattr(os, name, watched(getattr(os, name)))
    patch.setattr(atomic, "write_pieces", watched(atomic.write_pieces))


@pytest.fixture(params=["anonymous", "named"])
def temporary_files(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)


@pytest.mark.parametrize("setup", [one_file, own_data, shared_data])
def test_a_kill_at_any_step_would_find_a_whole_model(tmp_path, monkeypatch, temporary_files, setup):
    path, others = setup(tmp_path)
    seen = []

    def look():
        seen.append(samples.first_weight(path))
        assert all(samples.first_weight(other) == OLD for other in others)

    at_each_step(monkeypatch, look)
    storage.save(changed(path), path)
    look()
    assert set(seen) == {OLD, NEW}
    assert OLD not in seen[seen.index(NEW) :]


@pytest.mark.parametrize(
    "fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")], ids=repr
)
@pytest.mark.parametrize("setup", [one_file, own_data, shared_data])
def test_a_fault_at_any_step_leaves_a_whole_model_and_nothing_else(
    tmp_path, monkeypatch, temporary_files, setup, fault
):
    for failing in count():
        folder = tmp_path / str(failing)
        (path, others), steps = setup(folder), count()

        def step(steps=steps, failing=failing):
            if next(steps) == failing:
                raise fault

        with monkeypatch.context() as patch:
            at_each_step(patch, step)
            try:
                storage.save(changed(path), path)
                allowed = {NEW}
            except (ModelError, KeyboardInterrupt):
                allowed = {OLD, NEW}
        assert samples.first_weight(path) in allowed
        assert all(samples.first_weight(other) == OLD for other in others)
        models = [path, *others]
        data = {name for model in models for name in storage.load(model).data_files}
        assert set(os.listdir(folder)) == data | {model.name for model in models}
        if next(steps) <= failing:
            break
    assert failing >= 8


@pytest.mark.parametrize("setup", [one_file, own_data])
def test_a_write_that_the_system_cuts_short_changes_nothing(tmp_path, setup):
    path, _ = setup(tmp_path)
    before, stored = samples.contents(tmp_path), changed(path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(ModelError, match=r"cannot write .*m\.onnx: File too large"):
            storage.save(stored, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert samples.contents(tmp_path) == before


def test_the_output_does_not_depend_on_what_was_there(tmp_path):
    source, _ = own_data(tmp_path / "in")
    storage.save(changed(source), tmp_path / "fresh" / "m.onnx")
    for seed in (1, 2, 7):
        storage.save(changed(source, seed), tmp_path / "used" / "m.onnx")
    storage.save(changed(source), source)
    expected = samples.contents(tmp_path / "fresh")
    assert samples.contents(tmp_path / "used") == samples.contents(tmp_path / "in") == expected


def test_in_place_without_new_weights_leaves_the_data_alone(tmp_path):
    path = samples.write(samples.network(), tmp_path / "m.onnx", "w.bin")
    path.chmod(0o640)
    before = (tmp_path / "w.bin").stat().st_mtime_ns
    assert storage.save(storage.load(path), path) == []
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "w.bin"]
    assert (tmp_path / "w.bin").stat().st_mtime_ns == before
    assert path.stat().st_mode & 0o777 == 0o640
    support.assert_equivalent(samples.network(), onnx.load(path))


def test_data_under_another_name_is_kept_with_a_notice(tmp_path):
    path = samples.write(samples.network(), tmp_path / "m.onnx", "w.bin")
    (notice,) = storage.save(changed(path), path)
    assert "w.bin" in notice
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "m.onnx.data", "w.bin"]


def test_a_backup_keeps_its_data(tmp_path):
    path, _ = own_data(tmp_path)
    (tmp_path / "m.onnx.bak").write_bytes(path.read_bytes())
    storage.save(changed(path), path)
    assert (samples.first_weight(tmp_path / "m.onnx.bak"), samples.first_weight(path)) == (OLD, NEW)


def test_the_data_of_the_input_is_never_written_over(tmp_path):
    source = samples.write(samples.network(), tmp_path / "input.pb", "out.onnx.data")
    storage.save(changed(source), tmp_path / "out.onnx")
    with pytest.raises(ModelError, match="holds the model's external data"):
        storage.save(changed(source), tmp_path / "out.onnx.data")
    assert (samples.first_weight(source), samples.first_weight(tmp_path / "out.onnx")) == (OLD, NEW)


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ModelError, match="not a regular file"):
        storage.save(storage.load(one_file(tmp_path)[0]), tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("data", ["model.onnx_data", "model.onnx.data"])
def test_a_hugging_face_cache_is_read_and_its_blobs_stay(tmp_path, data):
    path = samples.write(samples.network(), tmp_path / "snapshots" / "main" / "model.onnx", data)
    (tmp_path / "blobs").mkdir()
    for blob, file in (("1a2b", path), ("3c4d", path.with_name(data))):
        file.rename(tmp_path / "blobs" / blob)
        file.symlink_to(f"../../blobs/{blob}")
    blobs = samples.contents(tmp_path / "blobs")
    for destination in (tmp_path / "out.onnx", path):
        storage.save(storage.load(path), destination)
        support.assert_equivalent(samples.network(), onnx.load(destination))
    assert samples.contents(tmp_path / "blobs") == blobs
