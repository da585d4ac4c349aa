import pytest
from support import model

import onnx_rules
from onnx_rules.dsl import shipped

SOFTMAX = "g (float[2,3] x) => (float[2,3] y) { y = Softmax<axis = 0>(x) }"


@pytest.fixture
def lowered(tmp_path, monkeypatch):
    """Lower as a new process would, and say whether the pack had to be parsed."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def run():
        shipped.shipped_file.cache_clear()
        shipped._loader.cache_clear()
        result = onnx_rules.rewrite(model(SOFTMAX, opset=11), "lower/softmax")
        return result, bool(shipped._loader.cache_info().currsize)

    return run


def test_a_cached_pack_gives_the_same_result_without_parsing(lowered):
    first, parsed = lowered()
    assert parsed and lowered() == (first, False)


def test_a_damaged_or_outdated_entry_is_not_used(lowered, tmp_path, monkeypatch):
    first, _ = lowered()
    (entry,) = (tmp_path / "onnx-rules").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert lowered() == (first, True)
    monkeypatch.setattr(shipped, "_fingerprint", lambda: b"other rules")
    assert lowered() == (first, True)


def test_a_folder_that_others_can_write_to_is_not_used(lowered, tmp_path):
    first, _ = lowered()
    (tmp_path / "onnx-rules").chmod(0o777)
    assert lowered() == (first, True)
