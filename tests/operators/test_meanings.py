"""Each operator's meaning for the solver against onnxruntime, on the cases that `check` makes."""

from contextlib import suppress
from random import Random

import numpy as np
import pytest
from formulas import computed

import onnx_rules
from onnx_rules.backends.runtime import CannotRun, in_this_process
from onnx_rules.checking.case import NoCase
from onnx_rules.checking.case_maker import CaseMaker
from onnx_rules.checking.choices import Choices
from onnx_rules.checking.examples import Pins
from onnx_rules.checking.plan import Plan
from onnx_rules.checking.trial import Trial
from onnx_rules.dsl.signatures import signature
from onnx_rules.harness.arrays import arrays_in
from onnx_rules.loading.ruleset import book_of
from onnx_rules.operators import RECORDS, Trait, meanings  # noqa: F401
from onnx_rules.operators.arguments import UndefinedError
from onnx_rules.operators.meanings.operands import TermOperands, as_terms, each
from onnx_rules.operators.meanings.terms import FLOAT, NoMeaning, Pool, TooManyTerms, sort_of

pytestmark = pytest.mark.newest

CASES, LEAST, MOST_ELEMENTS = 15, 3, 300
SEQUENCE = "SequenceConstruct(*xs)"
PATTERNS = {
    "OneHot": "OneHot(Cast(x, to=int64) | Floor(x), depth, values, **rest)",  # of whole numbers
    "SequenceAt": f"SequenceAt({SEQUENCE}, 0 | -1)",
    "SequenceErase": f"SequenceErase({SEQUENCE}, 0?)",
    "SequenceInsert": "SequenceInsert(SequenceConstruct(x, -x), Abs(x), (1 | -2)?)",
    "SequenceLength": f"SequenceLength({SEQUENCE})",
    "ConcatFromSequence": "ConcatFromSequence(SplitToSequence(x, **_), **rest)",
}
NEW = ("Expm1", "Log1p", "GeGLU", "SwiGLU", "MeanVarianceNormalization")
SPECIAL = np.array([-np.inf, np.inf, np.nan, 0, 1, -1, 0.5, -0.5, 2.5, 3, -7])
TOLERANCES = {"float16": 3e-2, "float32": 2e-4, "float64": 2e-6}


def rule_for(name):
    """One that matches the operator with any arguments."""
    operator = signature("", name)
    inputs = [
        "*xs" if port.variadic else f"x{place}{'?' if port.optional else ''}"
        for place, port in enumerate(operator.inputs)
    ]
    call = f"{name}({', '.join([*inputs, '**rest'])})"
    if len(operator.outputs) > 1 or operator.outputs[0].variadic:
        text = f"(*ys) => ys where *ys = {call}"
    else:
        text = f"y => y where y = {PATTERNS.get(name, call)}"
    return book_of(onnx_rules.parse(text)).rules[0]


def node_runs(name):
    """Yield a step of the operator, its arguments and onnxruntime's results."""
    # onnx's reference implementation stands in for what onnxruntime does not have yet.
    trial, random = Trial(rule_for(name), NEW), Random(0)
    made = 0
    for turn in range(40 * CASES):
        choices = Choices({}, random, (0.2, 0.5, 1)[turn % 3])
        with suppress(NoCase, CannotRun):
            case = CaseMaker(
                trial.hints, Pins(opset=29 if name in NEW else None), choices, trial.kernels
            ).case()
            sizes = [leaf.sample.size for leaf in case.leaves]
            is_moderate = all(
                np.all(abs(x.sample) < 9)
                for x in case.leaves
                if x.constant and x.sample.dtype.kind == "f"
            )
            # Before opset 12, the kernel for float16 leaves the infinities of an open Clip.
            if (
                sum(sizes) > MOST_ELEMENTS
                or not is_moderate
                or (name == "Clip" and case.opset < 12)
            ):
                continue
            plan, rng = Plan(case.model(False)), np.random.default_rng(turn)
            feeds = [
                {
                    leaf.name: moderate(leaf.sample, rng)
                    if not (leaf.fixed or leaf.bounds)
                    else leaf.sample
                    for leaf in case.inputs
                }
            ]
            if RECORDS[name].has(Trait.ELEMENTWISE | Trait.REARRANGES):
                feeds.append({key: special(x, rng) for key, x in feeds[0].items()})
            for feed in feeds:
                yield from (
                    x for x in plan.run(feed, trial.kernels.run).calls if x[0].operator == name
                )
            if (made := made + 1) == CASES:
                return


def moderate(x, rng):
    """Floats for which no formula overflows, and small integers of either sign."""
    numbers = rng.uniform(-4, 4, x.shape) if x.dtype.kind == "f" else rng.integers(-9, 9, x.shape)
    return np.asarray(
        numbers if x.dtype.kind in "if" else abs(numbers) % (9 if x.dtype.kind == "u" else 2),
        x.dtype,
    )


def special(x, rng):
    return np.asarray(rng.choice(SPECIAL, x.shape), x.dtype) if x.dtype.kind == "f" else x


def by_meaning(step, arguments):
    """The results, from formulas over variables; None where they are undefined."""
    pool, values, meaning = Pool(100_000), {}, RECORDS[step.operator].meaning

    def variable(number, sort):
        values[term := pool.variable(sort)] = sort.dtype.type(number)
        return term

    def variables(x):
        if isinstance(x, list):
            return list(map(variables, x))
        return each(lambda number: variable(number, sort_of(x.dtype)), x)

    def attribute(value):
        if isinstance(value, float):
            return variable(value, FLOAT)
        if hasattr(value, "numpy"):
            return variables(value.numpy())
        return list(value) if isinstance(value, tuple) else value

    inputs = [
        x if x is None or i not in meaning.data else variables(x) for i, x in enumerate(arguments)
    ]
    sorts = [sort_of(x.dtype) if isinstance(x, np.ndarray) else None for x in arguments]
    attributes = {x.name: attribute(x.value) for x in step.attributes}
    operator = signature("", step.operator, step.opset)
    found = meaning.function(
        TermOperands(operator, inputs, sorts, attributes, len(step.outputs), pool)
    )
    found = [
        x
        for x, name in zip(found if type(found) is tuple else [found], step.outputs, strict=False)
        if name
    ]
    arrays = [
        as_terms(np.asarray(x), pool)
        for part in found
        for x in (part if type(part) is list else [part])
    ]
    if not all(computed([x.condition for x in pool.requirements], values)):
        return None
    return [np.array(computed(list(x.flat), values)).reshape(x.shape) for x in arrays]


@pytest.mark.parametrize("name", [name for name, record in RECORDS.items() if record.meaning])
@np.errstate(all="ignore")
def test_meaning(name):
    compared = 0
    with in_this_process():
        for step, arguments, results in node_runs(name):
            with suppress(UndefinedError, NoMeaning, TooManyTerms):
                found = by_meaning(step, arguments)
                compared += found is not None
                for got, want in zip(found or (), arrays_in(results), strict=False):
                    context = f"{step.key} of {arguments}"
                    if name == "Sign" and want.dtype == np.float16:
                        # This kernel alone gives 0 for NaN. The float kernel and onnx's give NaN.
                        want = np.where(np.isnan(arguments[0]), arguments[0], want)
                    assert got.shape == want.shape, context
                    assert got.dtype == want.dtype or not got.size, context
                    tolerance = (
                        max(TOLERANCES.get(x.dtype.name, 0) for x in [want, *arrays_in(arguments)])
                        if want.dtype.kind == "f"
                        else 0
                    )
                    np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=context)
    assert compared >= LEAST
