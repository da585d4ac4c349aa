import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import support

import onnx_rules


@pytest.fixture(autouse=True)
def folder(in_scratch_folder, make):
    """As in Hugging Face's cache: links, a model in a subfolder, and external data."""
    make("hub/small.onnx")
    proto = support.model(
        "g (float[2,40] x) => (float[2,40] y) { t = MatMul(x, w) y = Identity(t) }"
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(40, dtype="f") * 2, "w"))
    Path("hub/onnx").mkdir()
    onnx.save(proto, "hub/onnx/m.onnx", save_as_external_data=True, location="weights.bin")
    Path("blob").write_text("{}")
    Path("hub/config.json").symlink_to("../blob")
    Path("hub/onnx/vocab é.txt").write_bytes(b"a\r\nb")
    Path("hub/empty").touch()
    Path("hub/.git").mkdir()
    Path("hub/.git/HEAD").touch()


def files(root):
    return sorted(str(path.relative_to(root)) for path in Path(root).rglob("*") if path.is_file())


MODELS = ["onnx/m.onnx", "onnx/m.onnx.data", "small.onnx"]
ALL = sorted([*MODELS, "config.json", "empty", "onnx/vocab é.txt"])


def test_the_other_files_go_along_and_the_old_weights_do_not(rewrite):
    result = rewrite("hub", "-o", "out", "--copy-others", "-j", "1")
    assert (result.exit_code, result.stderr) == (0, "")
    assert files("out") == ALL
    assert not Path("out/config.json").is_symlink()
    assert Path("out/config.json").read_text() == "{}"
    assert Path("out/onnx/vocab é.txt").read_bytes() == b"a\r\nb"


def test_a_notice_names_what_was_left(rewrite):
    result = rewrite("hub", "-o", "out", "--json", "-j", "1")
    assert [json.loads(line)["ok"] for line in result.stdout.splitlines()] == [True, True]
    assert "(config.json, empty, vocab é.txt); --copy-others" in result.stderr
    assert files("out") == MODELS


def test_the_library_copies_or_tells():
    *_, last = onnx_rules.rewrite_files("hub", "a")
    assert "config.json" in last.report.notices[-1]
    results = onnx_rules.rewrite_files("hub", "hub/out", copy_others=True)
    assert [result.report.notices for result in results] == [[], []]
    assert files("hub/out") == ALL


def test_a_dry_run_copies_nothing():
    assert len(onnx_rules.rewrite_files("hub", "out", copy_others=True, dry_run=True)) == 2
    assert not Path("out").exists()


def test_what_cannot_be_copied_fails_alone():
    Path("hub/onnx/m.onnx.data").write_text("stale")
    Path("hub/broken").symlink_to("nowhere")
    os.mkfifo("hub/pipe")
    results = onnx_rules.rewrite_files("hub", "out", copy_others=True)
    failed = {result.source.name: str(result.error) for result in results if not result.ok}
    assert sorted(failed) == ["broken", "m.onnx.data", "pipe"]
    assert "a result's data" in failed["m.onnx.data"]
    assert files("out") == ALL
    onnx.checker.check_model(onnx.load("out/onnx/m.onnx"))


def test_no_input_is_overwritten(rewrite):
    Path("hub/hub").mkdir()
    Path("hub/hub/empty").write_text("another")
    result = rewrite("hub", "-o", ".", "--copy-others")
    assert (result.exit_code, "is an input" in result.stderr) == (2, True)
    assert Path("hub/empty").read_text() == ""


def test_a_file_has_no_others(rewrite):
    result = rewrite("hub/small.onnx", "-o", "out/", "--copy-others")
    assert (result.exit_code, "name the folder" in result.stderr) == (2, True)


@pytest.fixture
def linked(make):
    make("shared/deep/inner.onnx", "t = Identity(x) y = Relu(t)")
    Path("shared/vocab.txt").write_text("a")
    Path("hub/tokenizer").symlink_to("../shared")
    return Path("shared/deep/inner.onnx").read_bytes()


def test_a_linked_folder_is_copied_and_its_models_are_rewritten(linked):
    Path("hub/again.onnx").symlink_to("../shared")  # a folder, whatever its name
    assert all(r.ok for r in onnx_rules.rewrite_files("hub", "out", copy_others=True))
    inner = ["deep/inner.onnx", "vocab.txt"]
    links = ["again.onnx", "tokenizer"]
    assert files("out") == sorted([*ALL, *(f"{link}/{name}" for link in links for name in inner)])
    assert not Path("out/tokenizer").is_symlink()
    assert support.operators(onnx.load("out/tokenizer/deep/inner.onnx")) == {"Relu": 1}
    assert Path("shared/deep/inner.onnx").read_bytes() == linked


@pytest.mark.parametrize("where", [{"output": "out"}, {"in_place": True}, {"dry_run": True}])
def test_a_linked_folder_that_is_not_searched_is_named(linked, where):
    _, last = onnx_rules.rewrite_files("hub", **where)
    assert any("not searched for models (hub/tokenizer)" in note for note in last.report.notices)
    assert Path("shared/deep/inner.onnx").read_bytes() == linked


def test_the_commands_name_a_linked_folder(linked, rewrite):
    assert "(hub/tokenizer)" in rewrite("find", "Relu(x)", "hub").stderr
    Path("one").mkdir()
    Path("one/link").symlink_to("../shared")
    result = rewrite("one", "--in-place")
    assert (result.exit_code, "(one/link)" in result.stderr) == (2, True)
    assert rewrite("one/link", "--dry-run").exit_code == 0


def test_a_cycle_of_links_fails_alone(linked):
    cycles = {"hub/self": ".", "hub/onnx/up": "../..", "shared/back": "../hub", "hub/knot": "knot"}
    for link, target in cycles.items():
        Path(link).symlink_to(target)
    results = onnx_rules.rewrite_files("hub", "out", copy_others=True)
    failed = sorted(str(result.source) for result in results if not result.ok)
    assert failed == ["hub/knot", "hub/onnx/up", "hub/self", "hub/tokenizer/back"]
    assert files("out") == sorted([*ALL, "tokenizer/deep/inner.onnx", "tokenizer/vocab.txt"])


def test_nothing_is_written_through_a_link_onto_an_input(linked, rewrite):
    Path("out").mkdir()
    Path("out/tokenizer").symlink_to("../shared")
    result = rewrite("hub", "-o", "out", "--copy-others")
    assert (result.exit_code, "is an input" in result.stderr) == (2, True)
    assert Path("shared/deep/inner.onnx").read_bytes() == linked
