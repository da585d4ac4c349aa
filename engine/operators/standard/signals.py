"""Fourier transforms, their windows, and text."""

from __future__ import annotations

import onnx_ir as ir

from ..call import Call
from ..inference import Inference
from ..record import Change, Trait, define
from ..shapes.fact import Fact, filled, unknowns


def _stft_shape(site: Inference) -> Fact:
    batch, length, _ = site.inputs[0].shape or unknowns(3)
    step, frame = site.maybe_scalar(1), site.maybe_scalar(3)
    if frame is None and site.input(2).shape:
        frame = site.shape(2)[0]
    frames = None if step is None or frame is None else (length - frame) // step + 1
    bins = frame // 2 + 1 if frame is not None and site.get("onesided") else frame
    return Fact(site.dtype, filled((batch, frames, bins, 2)))


def _dft_axis(call: Call) -> None:
    call.arguments.setdefault("axis", call.body.literal(-2, ir.DataType.INT64))


define("STFT", Trait.WEIGHS, shape=_stft_shape)
define(
    "DFT",
    Trait.WEIGHS | Trait.ONNX_INFERS,
    changes={20: Change(down=_dft_axis)},
    defaults={"axis": lambda call: -2},
)
define("BlackmanWindow HammingWindow HannWindow MelWeightMatrix", Trait.ONNX_INFERS)
define("StringConcat TfIdfVectorizer", Trait.ONNX_INFERS)
