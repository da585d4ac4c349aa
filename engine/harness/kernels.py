"""Runs one operator at a time on onnxruntime.

One session for each operator serves many models. Running this way shows every intermediate value,
and rounds each to its own type, which the CPU provider's float16 chains do not.
"""

from __future__ import annotations

import copy
import math
import warnings
from collections import Counter, OrderedDict
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnx_rules.dsl.signatures import Signature, signature

from ..backends.runtime import CannotRun, InvalidModel, Provider, Session
from ..errors import UsageError
from ..operators import Trait, record_of
from ..rewriting.python_functions import resolve
from .arrays import Array, arrays_in, converted
from .erfc import erfc, is_erfc
from .opset6 import at_opset_7
from .snapshot import Step

OLDEST_OPSET = 7  # onnxruntime loads nothing older
IR_VERSION = 10
_MOST_ELEMENTS = 4_000_000
_KEPT_SESSIONS = 600
# How many of the first inputs are sizes of the result.
_SIZED_BY_SCALARS = {"MelWeightMatrix": 2, "HannWindow": 1, "HammingWindow": 1, "BlackmanWindow": 1}

_sessions: OrderedDict[Hashable, Session | NoKernel] = OrderedDict()


class NoKernel(CannotRun):
    """The runtime does not have the operator at this opset, for these types or attributes."""


class Malformed(NoKernel):
    """The step breaks its operator's schema, so nothing may stand in for the runtime."""


class Undefined(CannotRun):
    """The operator has no defined result for these values, so it is not run."""


class KernelRunner:
    """`lacking` names operators for which the reference implementation may stand in."""

    def __init__(
        self,
        provider: Provider,
        declared: Sequence[Signature] = (),
        lacking: Collection[str] = (),
        most_elements: int = _MOST_ELEMENTS,
    ) -> None:
        self._provider, self._most_elements = provider, most_elements
        self.lacking = lacking
        self._declared = {(s.domain, s.name): s for s in declared if s.means}
        self._distrusted: Collection[str] = ()
        #: Operators that the runtime has loaded, and how often it refused each standard one.
        self.loaded: set[str] = set()
        self.refused: Counter[str] = Counter()

    def distrusting(self, operators: Collection[str]) -> KernelRunner:
        """A copy that leaves these operators to the reference implementation, where it can."""
        other = copy.copy(self)
        other._distrusted = operators
        return other

    def defines(self, step: Step) -> bool:
        """Whether a `means` function stands in for the runtime."""
        return (step.domain, step.operator) in self._declared

    def run(self, step: Step, arguments: list[Any]) -> list[Any]:
        if self.defines(step):
            return _by_meaning(self._declared[step.domain, step.operator], step, arguments)
        if is_erfc(step.domain, step.operator):
            return [erfc(arguments[0])]
        step, arguments = at_opset_7(step, arguments) or (step, arguments)
        _refuse_undefined(step, arguments, self._most_elements)
        if step.operator in self._distrusted and _reference_knows(step):
            with suppress(CannotRun):
                wide = step.has(Trait.SHORT_CUT) and step.operator not in self.lacking
                return (_by_wide_reference if wide else by_reference)(step, arguments)
        if self._provider.name == "webgpu" and _aborts_webgpu(step, arguments):
            raise NoKernel("WebGPU's Gemm may end the process on a scalar C")
        if _crashes_on_empty_input(step, arguments):
            raise NoKernel(f"{described(step, arguments)} may end the process on an empty input")
        session = self._session(step, arguments)
        if not isinstance(session, NoKernel):
            self.loaded.add(step.operator)
            return session.run(_feed(step, arguments))
        if _reference_knows(step) and not isinstance(session, Malformed):
            self.refused[step.operator] += 1
            if step.operator in self.lacking:
                return by_reference(step, arguments)
        raise copy.copy(session)  # the kept one gathers no traceback

    def _session(self, step: Step, arguments: list[Any]) -> Session | NoKernel:
        """The session for this step, or the error that says why there is none."""
        key = self._provider.name, step.key, tuple(map(_type_key, arguments))
        session = _sessions.get(key)
        if session is None or step.is_seeded:  # a kept session would draw on
            try:
                session = self._provider.session(_model(step, arguments), fall_back=False)
            except CannotRun as error:
                failure = Malformed if isinstance(error, InvalidModel) else NoKernel
                session = failure(f"onnxruntime cannot load {described(step, arguments)}: {error}")
            _sessions[key] = session
            if len(_sessions) > _KEPT_SESSIONS:
                _sessions.popitem(last=False)
        _sessions.move_to_end(key)
        return session


def by_reference(step: Step, arguments: list[Any]) -> list[Any]:
    """The step as onnx's own NumPy implementation computes it."""
    from onnx.reference import ReferenceEvaluator

    _refuse_undefined(step, arguments)
    try:
        with warnings.catch_warnings(action="ignore"):
            evaluator = ReferenceEvaluator(_model(step, arguments))
            results = evaluator.run(None, _feed(step, arguments))
    except Exception as error:  # it raises whatever NumPy does
        raise CannotRun(f"{step}: {error}") from error
    return [result if isinstance(result, list) else np.asarray(result) for result in results]


def _by_wide_reference(step: Step, arguments: list[Any]) -> list[Any]:
    """In float64 and rounded once, since NumPy would round and overflow at every step inside."""
    results = by_reference(step, arguments)
    if str(step) == "GroupNormalization" and step.opset >= 21:  # its function body casts to this
        others = (attribute for attribute in step.attributes if attribute.name != "stash_type")
        step = replace(step, attributes=(*others, ir.AttrInt64("stash_type", ir.DataType.DOUBLE)))
    if not any(isinstance(result, list) for result in results):
        with suppress(CannotRun):
            pairs = zip(by_reference(step, converted(np.float64, arguments)), results, strict=True)
            return [exact.astype(result.dtype) for exact, result in pairs]
    return results


def _reference_knows(step: Step) -> bool:
    """Whether the reference implementation is right here.

    It gives some operators their newest meaning at every opset.
    """
    if str(step) == "MeanVarianceNormalization":  # it runs the function body of the step's opset
        return True
    changes = record_of(step.operator).changes
    return not step.custom and not any(c.up and at > step.opset for at, c in changes.items())


def described(step: Step, arguments: list[Any]) -> str:
    types = dict.fromkeys(type_name(array.dtype) for array in arrays_in(arguments))
    return f"{step}({', '.join(types)})"


def type_name(dtype: np.dtype[Any]) -> str:
    return ir.DataType.from_numpy(dtype).name.lower()


def type_of(value: Any) -> ir.TypeProtocol:
    """The type of an array, or of a sequence of them."""
    if isinstance(value, list):
        return ir.SequenceType(type_of(value[0]) if value else ir.TensorType(ir.DataType.FLOAT))
    return ir.TensorType(ir.DataType.from_numpy(value.dtype))


def opset_of(domain: str, operator: str, opset: int) -> int:
    """The oldest opset with the same version of the operator, so that sessions are shared."""
    found = None if domain else signature(domain, operator, opset)
    return min(opset, max(found.version, OLDEST_OPSET)) if found else opset


def _type_key(value: Any) -> Hashable:
    if isinstance(value, list):
        return ("sequence", *(item.dtype for item in value[:1]))
    return () if value is None else value.dtype


def _feed(step: Step, arguments: list[Any]) -> dict[str, Any]:
    return {f"in#{i}": value for i, value in enumerate(arguments) if step.inputs[i]}


def _model(step: Step, arguments: list[Any]) -> onnx.ModelProto:
    model = onnx.ModelProto(ir_version=IR_VERSION)
    opset = opset_of(step.domain, step.operator, step.opset)
    model.opset_import.add(domain=step.domain, version=opset)
    model.graph.name = "step"
    node = model.graph.node.add(op_type=step.operator, domain=step.domain)
    node.input.extend(name and f"in#{i}" for i, name in enumerate(step.inputs))
    node.output.extend(name and f"out#{i}" for i, name in enumerate(step.outputs))
    wanted = list(filter(None, node.output))
    if any(a.name == "training_mode" and a.value for a in step.attributes):
        # BatchNormalization's kernel ends the process if it has nowhere to put its statistics.
        node.output[:] = [f"out#{i}" for i in range(3)]
    node.attribute.extend(map(ir.serde.serialize_attribute, step.attributes))
    for name, value in _feed(step, arguments).items():
        ir.serde.serialize_type_into(model.graph.input.add(name=name).type, type_of(value))
    for name in wanted:
        model.graph.output.add(name=name)
    return model


def _aborts_webgpu(step: Step, arguments: list[Any]) -> bool:
    """As seen with the plug-in 0.5, for a result of 17 columns but not of 4."""
    bias = arguments[2] if step.operator == "Gemm" and len(arguments) > 2 else None
    return not step.domain and bias is not None and bias.ndim == 0


def _crashes_on_empty_input(step: Step, arguments: list[Any]) -> bool:
    """As seen with onnxruntime 1.32, on input that is valid."""
    is_half_norm = str(step) == "InstanceNormalization" and arguments[0].dtype == np.float16
    is_affected = is_half_norm or str(step) == "MatMulInteger"
    return is_affected and not all(array.size for array in arrays_in(arguments))


def _refuse_undefined(step: Step, arguments: list[Any], most: int = _MOST_ELEMENTS) -> None:
    """Some kernels would end the process on these, or fill its memory."""
    operator = step.operator
    takes_no_empty = operator in ("FeatureVectorizer", "DynamicQuantizeLSTM", "STFT") or (
        operator == "Unique" and any(attribute.name == "axis" for attribute in step.attributes)
    )
    if takes_no_empty and not all(array.size for array in arrays_in(arguments)):
        raise Undefined(f"{operator} has an empty input")
    if step.domain:
        return
    if undefined_quotients(step, arguments) is not None:
        raise Undefined(f"{operator} divides an integer by zero, or overflows")
    if operator == "RoiAlign" and 0 in arguments[0].shape[2:]:
        raise Undefined("RoiAlign has no pixels to sample")
    if operator == "Conv" and not arguments[1].size:
        raise Undefined("Conv has no weights")
    if any(attribute.name == "group" and attribute.value < 1 for attribute in step.attributes):
        raise Undefined(f"{operator} has no groups")
    if operator in ("Upsample", "Resize") and step.opset < 11 and not _scales_fit(step, arguments):
        raise Undefined(f"{operator} does not have one scale for each axis")
    if operator == "Attention" and not _heads_agree(*arguments[:3]):
        raise Undefined("the queries, keys and values of Attention do not fit together")
    if operator == "ConcatFromSequence" and not _members_agree(step, arguments[0]):
        raise Undefined("the members of a sequence do not fit together")
    if step.has(Trait.RECURRENT) and operator != "RNN" and not arguments[0].size:
        raise Undefined(f"{operator} has no steps, no features, or an empty batch")
    if step.has(Trait.RECURRENT) and any(x is not None and x.ndim != 3 for x in arguments[5:7]):
        raise Undefined(f"an initial state of {operator} does not have three axes")
    if not _elements(operator, arguments) <= most:
        raise Undefined(f"{operator} would give more than {most:,} elements")


def undefined_quotients(step: Step, arguments: list[Any]) -> Array | None:
    """Where an integer is divided by zero, or the lowest one by -1; None if nowhere."""
    if str(step) not in ("Div", "Mod") or arguments[1].dtype.kind not in "iu":
        return None
    dividend, divisor = arguments
    found = divisor == 0
    with suppress(ValueError):  # the runtime refuses shapes that do not broadcast
        found = found | ((divisor == -1) & (dividend == np.iinfo(divisor.dtype).min))
    return np.asarray(found) if found.any() else None


def _scales_fit(step: Step, arguments: list[Any]) -> bool:
    listed = [attribute.value for attribute in step.attributes if attribute.name == "scales"]
    return all(np.size(scales) == arguments[0].ndim for scales in (*listed, *arguments[1:]))


def _heads_agree(query: Array, key: Array, value: Array) -> bool:
    """Whether the shapes fit. The kernel does not check, and reads past the end of the values."""
    alike = query.ndim == key.ndim and query.shape[:1] == key.shape[:1]
    return alike and key.shape[:-1] == value.shape[:-1]


def _members_agree(step: Step, members: list[Array]) -> bool:
    """Whether the shapes fit.

    The kernel skips empty members, and leaves part of its result unwritten.
    """
    settings = {attribute.name: attribute.value for attribute in step.attributes}
    axis = None if settings.get("new_axis") else settings.get("axis")
    shapes = {
        tuple(n for place, n in enumerate(x.shape) if axis not in (place, place - x.ndim))
        for x in members
    }
    return len(shapes) <= 1


def _elements(operator: str, arguments: list[Any]) -> float:
    index = record_of(operator).sized_by
    if index is not None and index < len(arguments) and arguments[index] is not None:
        return math.prod(max(abs(float(size)), 1) for size in arguments[index].flat)
    if operator in _SIZED_BY_SCALARS:
        sizes = arguments[: _SIZED_BY_SCALARS[operator]]
        return math.prod(max(abs(float(size)), 1) for array in sizes for size in array.flat)
    if operator == "Range" and all(argument.size == 1 for argument in arguments):
        start, limit, delta = (float(argument.item()) for argument in arguments)
        return (limit - start) / delta if delta else math.inf
    return 0


def _by_meaning(declared: Signature, step: Step, arguments: list[Any]) -> list[Any]:
    results = _call(declared, step, arguments)
    halves = [a is not None and a.dtype == np.float16 for a in arguments]
    if not any(halves):
        return results
    # Kernels compute float16 in float32, where NumPy would round and overflow at every step.
    wide = [a.astype(np.float32) if half else a for a, half in zip(arguments, halves, strict=True)]
    exact = _call(declared, step, wide)
    return [value.astype(result.dtype) for value, result in zip(exact, results, strict=True)]


def _call(declared: Signature, step: Step, arguments: list[Any]) -> list[Any]:
    assert declared.means
    function = resolve(declared.means)
    attributes: Mapping[str, Any] = {
        **{name: attribute.default for name, attribute in declared.attributes.items()},
        **{attribute.name: _plain(attribute.value) for attribute in step.attributes},
    }
    absent = 0 if declared.variadic else len(declared.inputs) - len(arguments)
    inputs = [None if array is None else array.copy() for array in arguments] + [None] * absent
    try:
        with warnings.catch_warnings(action="ignore"):
            given = function(*inputs, **attributes)
    except Exception as error:  # the author's code; it may refuse shapes that do not fit
        raise CannotRun(f"{declared.means.name} raised {type(error).__name__}: {error}") from error
    results = list(given) if isinstance(given, tuple | list) else [given]
    if len(results) < len(step.outputs) or any(result is None for result in results[:1]):
        raise UsageError(f"{declared.means.name} must return an array for each output of {step}")
    wanted = [np.asarray(r) for r, name in zip(results, step.outputs, strict=False) if name]
    return [_in_own_type(result, arrays_in(arguments)) for result in wanted]


def _in_own_type(result: Any, inputs: list[Any]) -> Any:
    """NumPy widens unasked: floats by `np.sqrt(2)`, for instance, and integers in a sum."""
    alike = [array.dtype for array in inputs if array.dtype.kind == result.dtype.kind]
    if result.dtype.kind in "fiu" and result.itemsize == 8 and alike and result.dtype not in alike:
        return result.astype(alike[0])
    return result


def _plain(value: Any) -> Any:
    if isinstance(value, ir.TensorProtocol):
        return value.numpy()
    return list(value) if isinstance(value, tuple) else value
