"""Recipes for the operators on quantized values, the standard ones and onnxruntime's."""

from __future__ import annotations

from typing import Any

from onnx_ir import DataType

from .case import Shape
from .domains import axis, broadcasting, recipe
from .layer_recipes import UNSATURATED_WEIGHTS, image_shape, pool_window, window
from .node_form import NodeForm

_BYTES = (DataType.UINT8, DataType.INT8)
_SCALES = (0.02, 4)
_EVERY_BYTE: dict[str, Any] = {"dtype": DataType.UINT8, "bounds": (0, 255)}


def in_runtime(names: str) -> str:
    return " ".join(f"com.microsoft.{name}" for name in names.split())


def together(form: NodeForm, names: str, *, possible: bool = True) -> bool:
    """Whether these optional inputs are there: all, or none."""
    present = possible and form.pick(f"with {names}", (False, True))
    for name in names.split():
        form.settle(name, present=present)
    return present


def real_type(form: NodeForm) -> DataType:
    return form.pick("real", (DataType.FLOAT, DataType.FLOAT, DataType.FLOAT16))


def byte(form: NodeForm, label: str = "") -> DataType:
    return form.pick(f"byte {label}", _BYTES)


def weight_byte(form: NodeForm, data: DataType) -> DataType:
    """onnxruntime lacks most kernels for signed data under unsigned weights."""
    return data if data == DataType.INT8 else byte(form, "weights")


def weight_bounds(dtype: DataType) -> tuple[int, int] | None:
    return UNSATURATED_WEIGHTS if dtype == DataType.INT8 else None


def parameters(form: NodeForm, name: str, dtype: DataType, shape: Shape = ()) -> None:
    """The scale and the zero point of an operand or a result."""
    # Kernels divide the other scales by the result's, and a rounded third or fifth would turn ties.
    bounds: tuple[float, float] = (_SCALES[0], 1.25) if name == "y" else _SCALES
    if form.pick("round scales", (False, True)):  # only these put results exactly between two steps
        bounds = (1, 1) if name == "y" else (0.5, 0.5)
    shape = shape or form.pick("single scales", ((), (), (), (1,)))
    form.tensor(f"{name}_scale", shape, dtype=DataType.FLOAT, bounds=bounds)
    for port in (f"{name}_zero", f"{name}_zero_point"):
        form.tensor(port, shape, dtype=dtype)


def each_or_one(form: NodeForm, count: int) -> Shape:
    return form.pick("scales", ((), (count,), (1,)))


def _operand(form: NodeForm, name: str, shape: Shape, dtype: DataType) -> Shape:
    made = form.tensor(name, shape, dtype=dtype)
    parameters(form, name, dtype)
    return made


def _solid(form: NodeForm, least: int, most: int = 8) -> Shape:
    return tuple(size or 1 for size in form.shape(least, most))


def _laid_out(form: NodeForm, image: Shape) -> Shape:
    is_last = form.operator == "NhwcMaxPool" or form.option("channels_last", 0, 1)
    return (image[0], *image[2:], image[1]) if is_last else image


@recipe("QuantizeLinear DequantizeLinear")
def _quantize(form: NodeForm) -> None:
    shape, opset = form.data(form.shape(1)), form.maker.opset
    along = opset >= 13 and len(shape) > 1 and form.pick("per axis", (False, True))
    size: Shape = ()
    if along:
        at = axis(form, len(shape))
        block = form.option("block_size", 0, 0, 2, 3)
        size = (*shape[:at], -(-shape[at] // block), *shape[at + 1 :]) if block else (shape[at],)
    form.tensor(form.ports[2], form.tensor(form.ports[1], size, bounds=(1e-3, 100)))
    form.done.add("axis")


@recipe(in_runtime("QuantizeLinear DequantizeLinear"))
def _quantize_in_runtime(form: NodeForm) -> None:
    dtype = form.pick("integers", (*_BYTES, DataType.UINT16, DataType.INT16))
    given = DataType.FLOAT if form.operator == "QuantizeLinear" else dtype
    shape = form.data(form.shape(2), 2, dtype=given)
    size = (shape[axis(form, len(shape))],) if form.pick("per axis", (False, True)) else ()
    form.tensor("scale", size, dtype=DataType.FLOAT, bounds=_SCALES)
    form.tensor("zero", size, dtype=dtype)
    form.done.add("axis")


@recipe(f"QLinearConv {in_runtime('QLinearConv')}")
def _convolution(form: NodeForm) -> None:
    batch, channels, *spatial = image_shape(form)
    dtype = byte(form)
    _operand(form, "x", _laid_out(form, (batch or 1, channels, *spatial)), dtype)
    group = form.option("group", 1, channels) or 1
    kernel = tuple(min(form.pick(f"kernel {i}", (2, 1, 3)), n) for i, n in enumerate(spatial))
    filters, weights = group * form.pick("filters", (2, 1, 3)), weight_byte(form, dtype)
    form.tensor(
        "w", (filters, channels // group, *kernel), dtype=weights, bounds=weight_bounds(weights)
    )
    form.tensor("w_scale", each_or_one(form, filters), dtype=DataType.FLOAT, bounds=_SCALES)
    parameters(form, "w", weights)
    parameters(form, "y", dtype)
    form.tensor(form.ports[-1], (filters,), dtype=DataType.INT32, bounds=(-500, 500))
    form.setting("kernel_shape", list(kernel))
    window(form, kernel)


@recipe(f"QLinearMatMul {in_runtime('MatMulIntegerToFloat DynamicQuantizeMatMul')}")
def _product(form: NodeForm) -> None:
    *batch, inner = _solid(form, 2, 4)
    is_dynamic, columns = form.operator == "DynamicQuantizeMatMul", form.size("columns")
    dtype = DataType.FLOAT if is_dynamic else byte(form)
    _operand(form, "a", (*batch, inner), dtype)
    outer, weights = form.pick("outer", ((), (), batch[:-1])), weight_byte(form, dtype)
    form.tensor("b", (*outer, inner, columns), dtype=weights, bounds=weight_bounds(weights))
    stacked = form.pick("stacked scales", ((), (*outer, 1, columns)))
    parameters(form, "b", weights, stacked if outer else each_or_one(form, columns))
    parameters(form, "y", dtype)
    form.tensor("bias", (columns,), dtype=DataType.FLOAT)


@recipe(in_runtime("QGemm"))
def _gemm(form: NodeForm) -> None:
    rows, inner, columns = map(form.size, ("rows", "inner", "columns"))
    left, right = (-1 if form.option(name, 0, 1) else 1 for name in ("transA", "transB"))
    weights = weight_byte(form, dtype := byte(form))
    _operand(form, "a", (rows, inner)[::left], dtype)
    form.tensor("b", (inner, columns)[::right], dtype=weights, bounds=weight_bounds(weights))
    parameters(form, "b", weights, each_or_one(form, columns))
    bias = broadcasting(form, "c", (rows, columns))
    form.tensor("c", bias, dtype=DataType.INT32, bounds=(-500, 500))
    together(form, "y_scale y_zero")  # with one alone, the kernel writes past its result
    parameters(form, "y", dtype)
    form.option("alpha", 1.0, 0.5, 2.0)


@recipe(in_runtime("QLinearAdd QLinearMul QLinearWhere"))
def _broadcast(form: NodeForm) -> None:
    shape = _operand(form, "a", _solid(form, 1), dtype := byte(form))
    _operand(form, "b", broadcasting(form, "b", shape), dtype)
    form.tensor("condition", broadcasting(form, "condition", shape), dtype=DataType.BOOL)
    parameters(form, "y", dtype)


@recipe(in_runtime("QLinearSigmoid QLinearLeakyRelu"))
def _activation(form: NodeForm) -> None:
    _operand(form, "x", _solid(form, 1), dtype := byte(form))
    form.lists_absent_inputs = True  # the kernel ends the process on fewer than five inputs
    parameters(form, "y", dtype)


@recipe(in_runtime("QLinearSoftmax"))
def _softmax(form: NodeForm) -> None:
    shape = _operand(form, "x", _solid(form, 2), dtype := byte(form))
    form.option("opset", 13, 11)
    axis(form, len(shape))
    form.setting("y_scale", form.pick("step", (1 / 256, 1 / 255, 0.03)), dtype=DataType.FLOAT)
    form.setting("y_zero", -128 if dtype == DataType.INT8 else 0, dtype=dtype)


@recipe(in_runtime("QLinearConcat"))
def _concat(form: NodeForm) -> None:
    shape, dtype = _solid(form, 1), byte(form)
    parameters(form, "y", dtype)
    axis(form, len(shape))
    guard_hints = ({"dtype": dtype}, {"dtype": DataType.FLOAT, "bounds": _SCALES}, {"dtype": dtype})
    form.operands(
        lambda index, _: () if index % 3 else shape,
        3 * form.pick("parts", (2, 1, 3)),
        lambda index: guard_hints[index % 3],
    )


@recipe(in_runtime("QLinearAveragePool QLinearGlobalAveragePool NhwcMaxPool"))
def _pool(form: NodeForm) -> None:
    batch, channels, *spatial = image_shape(form)
    _operand(form, "x", _laid_out(form, (batch or 1, channels, *spatial)), dtype := byte(form))
    parameters(form, "y", dtype)
    kernel = [min(form.pick(f"kernel {i}", (2, 1, 3)), n) for i, n in enumerate(spatial)]
    form.setting("kernel_shape", kernel)
    form.option("count_include_pad", 1, 0)
    pool_window(form, tuple(kernel))


def _blocks(form: NodeForm) -> tuple[int, int, int, int]:
    """Bits, the size of a block, the length of a row, and its number of blocks."""
    bits, block = form.option("bits", 4, 8, 2), form.setting("block_size", 16, needed=True)
    length = form.pick("length", (32, 16, 48, 20, 40))
    return bits, block, length, -(-length // block)


@recipe(in_runtime("MatMulNBits"))
def _few_bits(form: NodeForm) -> None:
    bits, block, length, count = _blocks(form)
    columns, real = form.setting("N", form.size("columns")), real_type(form)
    form.data((*_solid(form, 1, 3)[:-1], form.setting("K", length)), dtype=real)
    form.tensor("b", (columns, count, block * bits // 8), **_EVERY_BYTE)
    is_flat = form.pick("flat", (False, True))

    def table(width: int) -> Shape:
        return (columns * width,) if is_flat else (columns, width)

    form.tensor("scales", table(count), dtype=real, bounds=(-4, 4))
    if form.pick("packed zeros", (True, True, False)):
        form.tensor("zeros", table(-(-count * bits // 8)), **_EVERY_BYTE)
    else:
        form.tensor("zeros", table(count), dtype=real, bounds=(0, 2**bits))
    form.settle("groups", present=False)  # with them the kernel may read past its weights
    form.settle("bias", present=False)  # it loads only where the model declares its shape
    form.option("accuracy_level", 0, 1, 4)


@recipe(in_runtime("MatMulBnb4"))
def _coded(form: NodeForm) -> None:
    columns, length = form.setting("N", 2 * form.size("columns")), form.option("K", 16, 8, 32)
    form.option("transB", 1)  # otherwise the kernel reads past its operand
    form.data((*_solid(form, 2, 3)[:-1], length), dtype=real_type(form))
    form.tensor("b", (columns * length // 2,), **_EVERY_BYTE)
    blocks = columns * length // form.setting("block_size", 16)
    form.tensor("absmax", (blocks,), dtype=form.type_of_data(), bounds=_SCALES)


@recipe(in_runtime("GatherBlockQuantized"))
def _few_bits_table(form: NodeForm) -> None:
    bits, _, length, count = _blocks(form)
    rows = form.size("rows")
    form.data((rows, length * bits // 8), **_EVERY_BYTE)
    form.tensor("indices", _solid(form, 1, 2), dtype=DataType.INT64, bounds=(-rows - 1, rows))
    form.tensor("scales", (rows, count), dtype=real_type(form))
    form.tensor("zeros", (rows, -(-count * bits // 8)), **_EVERY_BYTE)
    form.option("gather_axis", 0)
    form.option("quantize_axis", 1, -1)
