"""What changed between opsets, beyond what the schemas show.

The schemas tell which arguments came, went, or moved between attribute and input, and which
defaults changed; `translate` reads that from them. Here are the changes of meaning.
"""

import math
from dataclasses import dataclass

from . import edits as e
from .defaults import REDUCTIONS


@dataclass(frozen=True)
class Change:
    operators: str
    opset: int
    up: e.Edit | None = None
    down: e.Edit | None = None
    renamed: tuple[tuple[str, str], ...] = ()  # old and new names of parameters


_SOFTMAXES = "Softmax LogSoftmax Hardmax"
_WITH_AXES = "ArgMax ArgMin Compress Concat Flatten Slice Split Squeeze Unsqueeze"
_PER_CHANNEL = e.never("scales by group in opset 18 and by channel since 21")
_BATCHED_SCAN = e.never("has a batch axis in opset 8")
_TO_LINEAR = {"bilinear": "linear", "bicubic": "cubic"}
_FROM_LINEAR = {new: old for old, new in _TO_LINEAR.items()}
_COORDINATES = "coordinate_transformation_mode"

CHANGES = [
    Change("Max Min Sum Mean", 8, down=e.same_shapes),
    Change("Scan", 9, _BATCHED_SCAN, _BATCHED_SCAN),
    Change("Dropout", 10, e.no_mask, e.no_mask),
    Change("TopK", 10, renamed=(("k", "K"),)),
    Change(" ".join([_SOFTMAXES, _WITH_AXES, *REDUCTIONS]), 11, down=e.axes_from_front),
    Change("Clip", 11, up=e.open_bounds, down=e.both(e.ordered_bounds, e.open_bounds)),
    Change("Gather", 11, down=e.both(e.axes_from_front, e.indices_from_front)),
    Change("Gemm", 11, down=e.zero_bias),
    Change("If", 11, down=e.same_branch_shapes),
    Change("Loop", 11, down=e.carries_state),
    Change("OneHot", 11, e.no_negative_class, e.no_negative_class),
    Change("Pad", 11, renamed=(("value", "constant_value"),)),
    Change("Resize", 11, e.resize_from_10, e.resize_to_10),
    Change("Scan", 11, down=e.scan_axes_from_front),
    Change("Clip", 12, e.half_bounds(math.inf), e.half_bounds(65504)),
    Change("Dropout", 12, e.no_mask, e.both(e.no_mask, e.dropout_is_off)),
    Change(_SOFTMAXES, 13, e.last_axis_only, e.last_axis_only),
    Change("QuantizeLinear DequantizeLinear", 13, down=e.one_scale),
    Change("ReduceSum Squeeze Unsqueeze", 13, down=e.empty_axes),
    Change(
        "Resize",
        13,
        up=e.both(e.lacks(_COORDINATES, "tf_half_pixel_for_nn"), e.drop_empty_inputs),
        down=e.add_empty_inputs,
    ),
    Change(
        "BatchNormalization",
        14,
        e.inference_only,
        e.inference_only,
        renamed=(("mean", "input_mean"), ("var", "input_var")),
    ),
    Change("Reshape", 14, down=e.no_zero_in_target),
    Change("RoiAlign", 16, e.roi_corners, e.only_roi_corners),
    Change(" ".join(op for op in REDUCTIONS if op != "ReduceSum"), 18, down=e.empty_axes),
    Change("OptionalGetElement OptionalHasElement", 18, down=e.optional_only),
    Change("Pad", 18, down=e.pad_every_axis),
    Change("Resize", 18, down=e.resize_every_axis),
    Change("ScatterElements ScatterND", 18, down=e.lacks("reduction", "max", "min")),
    Change("Split", 18, e.count_outputs, e.spell_out_parts),
    Change("Pad", 19, down=e.lacks("mode", "wrap")),
    Change("Resize", 19, down=e.lacks(_COORDINATES, "half_pixel_symmetric")),
    Change("DFT", 20, down=e.dft_axis),
    Change(
        "GridSample",
        20,
        up=e.respell("mode", _TO_LINEAR),
        down=e.both(e.images_only, e.respell("mode", _FROM_LINEAR)),
    ),
    Change("GroupNormalization", 21, _PER_CHANNEL, _PER_CHANNEL),
    Change("AveragePool MaxPool", 22, e.windows_start_inside, e.windows_start_inside),
    Change("Attention", 24, e.mask_spans_keys, e.mask_spans_keys),
    Change("Mod", 28, down=e.integer_remainder),
    Change("Gemm", 29, down=e.matrix_only),
]
