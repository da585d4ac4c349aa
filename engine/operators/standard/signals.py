"""Fourier transforms, their windows, and text."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from ..call import Call
from ..edits import refuse
from ..inference import Inference
from ..numbers import Single
from ..record import Change, Trait, define
from ..shapes.fact import Fact, filled, unknowns
from ..shapes.polynomial import Dim
from ..sizing import ANY_SIZE, Sizing


def _stft_shape(site: Inference) -> Fact:
    # onnxruntime also takes a real signal without the last axis.
    batch, length, *_ = site.inputs[0].shape or unknowns(3)
    step, frame = site.maybe_scalar(1), site.maybe_scalar(3)
    if frame is None and site.input(2).shape:
        frame = site.shape(2)[0]
    frames = None if step is None or frame is None else (length - frame) // step + 1
    bins = frame // 2 + 1 if frame is not None and site.get("onesided") else frame
    return Fact(site.dtype, filled((batch, frames, bins, 2)))


def _frame_lengths(site: Inference) -> list[tuple[Dim | None, int]]:
    return [(length, 1) for length in (site.maybe_scalar(3), *(site.input(2).shape or ()))]


def _dft_length(site: Inference) -> Iterator[tuple[Dim | None, int]]:
    axis = site.maybe_scalar(2) if site.has(2) else site.get("axis", -2)
    if isinstance(axis, int) and isinstance(length := site.maybe_scalar(1), int):
        yield length, axis
        if not site.get("inverse"):  # a convolution pads to twice the length
            yield from ((half, axis) for half in [length // 2] if length % 2 == 0)


def _dft_axis(call: Call) -> None:
    call.arguments.setdefault("axis", call.body.literal(-2, ir.DataType.INT64))


define("STFT", Trait.WEIGHS, shape=_stft_shape, sizing=Sizing(counts=_frame_lengths))
define(
    "DFT",
    Trait.WEIGHS | Trait.ONNX_INFERS,
    sizing=Sizing(counts=_dft_length),
    changes={20: Change(down=_dft_axis)},
    defaults={"axis": lambda call: -2},
)


_EXACT_HAMMING = {"alpha": np.float32(25 / 46), "beta": np.float32(21 / 46)}


def _spell_out_coefficients(call: Call) -> None:
    call.arguments |= {name: Single(value) for name, value in _EXACT_HAMMING.items()}


def _has_fixed_coefficients(call: Call) -> None:
    for name, value in _EXACT_HAMMING.items():
        if np.float32(call.get(name)) != value:
            refuse(call, "has the coefficients 25/46 and 21/46 before opset 29")
        del call.arguments[name]


define(
    "HammingWindow",
    Trait.ONNX_INFERS,
    sizing=ANY_SIZE,
    changes={29: Change(_spell_out_coefficients, _has_fixed_coefficients)},
)
define("BlackmanWindow HannWindow MelWeightMatrix", Trait.ONNX_INFERS, sizing=ANY_SIZE)
define("StringConcat", Trait.ONNX_INFERS, sizing=ANY_SIZE)
define(
    "TfIdfVectorizer", Trait.ONNX_INFERS, sizing=ANY_SIZE, choices={"mode": ("TF", "IDF", "TFIDF")}
)
define(
    "StringNormalizer", sizing=ANY_SIZE, choices={"case_change_action": ("NONE", "LOWER", "UPPER")}
)
define("ImageDecoder", sizing=ANY_SIZE, choices={"pixel_format": ("RGB", "BGR", "Grayscale")})
define("StringSplit", sizing=ANY_SIZE)
