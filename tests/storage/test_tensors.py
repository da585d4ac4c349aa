import gc

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from storage import samples

from onnx_rules import storage
from onnx_rules.errors import ModelError

RANDOM = np.random.default_rng(0).standard_normal((600, 500), dtype=np.float32)
ARRAYS = {
    "transposed": RANDOM.T,
    "one long row": RANDOM.reshape(1, -1),
    "bfloat16": RANDOM.astype(ir.DataType.BFLOAT16.numpy()).T,
    "int4": RANDOM.astype(ir.DataType.INT4.numpy()),
    "bool": RANDOM > 0,
}


@pytest.mark.parametrize("name", ARRAYS)
def test_a_large_array_is_spilled_and_reads_back(name):
    array, tensor = ARRAYS[name], storage.spill(ARRAYS[name])
    assert not isinstance(tensor, ir.Tensor)
    np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
    assert ir.to_proto(tensor) == ir.to_proto(ir.tensor(array))
    assert storage.digest(tensor) == storage.digest(ir.tensor(array))


def test_small_arrays_and_strings_stay_in_memory():
    assert isinstance(storage.spill(np.zeros((0, 3), np.float32)), ir.Tensor)
    assert list(ir.to_proto(storage.spill(np.array(["é", ""]))).string_data) == ["é".encode(), b""]


@pytest.mark.parametrize("options", [{}, {"external_data": "w.bin"}])
def test_onnx_ir_saves_spilled_tensors(tmp_path, options):
    kept, dropped = storage.spill(RANDOM), storage.spill(-RANDOM)
    del dropped
    gc.collect()
    model = ir.from_proto(samples.holding(samples.weight("w")))
    model.graph.initializers["w"].const_value = kept
    ir.save(model, tmp_path / "m.onnx", **options)
    assert onnx.load(tmp_path / "m.onnx").graph.initializer[0].raw_data == RANDOM.tobytes()


def test_a_digest_tells_type_shape_and_every_bit():
    zeros = np.zeros(100_000, np.float32)
    negative = zeros.copy()
    negative[777] = -0.0
    arrays = [zeros, negative, zeros.view(np.int32), zeros.reshape(2, -1)]
    arrays += [np.array(["ab", "c"]), np.array(["a", "bc"])]
    assert len({storage.digest(storage.spill(array)) for array in arrays}) == len(arrays)


def test_a_sample_is_short_and_the_same_however_a_tensor_is_stored(tmp_path):
    path = samples.write(samples.holding(samples.weight("w")), tmp_path / "m.onnx", "w.bin")
    models = [ir.load(path), storage.load(path).model, ir.from_proto(onnx.load(path))]
    (only,) = {storage.sample(model.graph.initializers["w"].const_value) for model in models}
    assert len(only) <= 64
    assert only != storage.sample(ir.from_proto(samples.weight("w", seed=1)))


def test_weights_are_not_read_from_a_file_that_has_changed(tmp_path):
    stored = storage.load(samples.write(samples.network(), tmp_path / "m.onnx"))
    samples.write(samples.network(seed=9), tmp_path / "new.onnx").replace(tmp_path / "m.onnx")
    with pytest.raises(ModelError, match="has changed"):
        storage.save(stored, tmp_path / "out.onnx")
    assert list(samples.contents(tmp_path)) == ["m.onnx"]
