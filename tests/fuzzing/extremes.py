"""Random graphs for `--int32`, `--float16` and the named targets, judged on extreme inputs.

The result must be right on every input that the premises and the declared ranges allow, although
the command sees only ordinary ones. A refusal is right too.
"""

import random
import warnings

import numpy as np
import onnx
import support
from onnx.reference import ReferenceEvaluator

import onnx_rules
from onnx_rules.rules import shipped_targets

from .judging import Outcome, Verdict

WHOLE = [
    0,
    1,
    -1,
    7,
    255,
    256,
    300,
    2049,
    70_000,
    2**24 + 1,
    2**31 - 1,
    2**31 + 5,
    -(2**31) - 3,
    1_700_000_000_000,
]
REAL = [0, 0, 1, -1, 0.5, 3, -7, 1e-3, 256, 2049, 70_000, -1e5, 2**24, 3e9]
CONSTANTS = """<int64 three = {3}, int64 large = {1000}, int64 zero = {0}, int64[1] first = {0},
    float nought = {0}, float half = {0.5}, float rate = {16000}, float[4,4] w = {%s}>"""
# Each step has the kind of its result. {i}, {f} and {b} read an int64, a float and a bool.
STEPS = [
    *(("i", f"{op}({{i}}, {{i}})") for op in ("Add", "Sub", "Max", "Min")),
    *(
        ("i", f"{op}({{i}}, {k})")
        for op in ("Add", "Mul", "Div", "Mod")
        for k in ("three", "large")
    ),
    *(
        ("i", call)
        for call in (
            "Abs({i})",
            "Neg({i})",
            "Cast<to=7>({b})",
            "Where({b}, {i}, {i})",
            "CumSum({i}, zero)",
        )
    ),
    *(("f", f"{op}({{f}}, {{f}})") for op in ("Add", "Sub", "Max", "Min", "Mul")),
    *(
        ("f", call)
        for call in (
            "Cast<to=1>({i})",
            "Cast<to=1>({i})",
            "Cast<to=1>({b})",
            "Where({b}, {f}, {f})",
        )
    ),
    *(
        ("f", call)
        for call in (
            "Div({f}, rate)",
            "Mul({f}, half)",
            "Floor({f})",
            "Abs({f})",
            "Sign({f})",
            "Relu({f})",
        )
    ),
    *(
        ("b", f"{op}({{{kind}}}, {{{kind}}})")
        for op in ("Equal", "Less", "GreaterOrEqual")
        for kind in "if"
    ),
    *(("b", call) for call in ("Not({b})", "And({b}, {b})", "Or({b}, {b})", "Equal({i}, large)")),
    ("f", "Where({p}, {q}, nought)"),  # a guarded division
    ("f", "Where({m}, nought, gaps)"),  # nan_to_num
]
TYPES = {"i": "int64", "f": "float", "b": "bool"}


def graph(rng):
    """A chain of steps on the raw inputs `n`, `u` and `gaps`, beside a layer on the ordinary `x`."""
    values, lines = {"i": ["n", "o"], "f": ["u", "v"], "b": ["p"]}, []
    for index in range(rng.randint(2, 6)):
        kind, call = rng.choice(STEPS)
        call = call.replace("{p}", "p").replace("{q}", "q").replace("{m}", "m")
        while "{" in call:
            place = call.index("{")
            known = values[call[place + 1]]
            call = call[:place] + rng.choice([known[-1], *known]) + call[place + 3 :]
        values[kind].append(f"t{index}")
        lines.append(f"t{index} = {call}")
    nodes = " ".join(lines)
    head = "".join(
        text
        for name, text in (
            ("p", "p = Greater(v, nought) "),
            ("q", "q = Div(u, v) "),
            ("m", "m = IsNaN(gaps) "),
        )
        if f"({name}" in nodes or f" {name}," in nodes or f" {name})" in nodes
    )
    weights = ", ".join(f"{rng.uniform(-1, 1):.3f}" for _ in range(16))
    return support.model(
        f"""g (int64[4] n, int64[4] o, float[4] u, float[4] v, float[4] gaps, float[1,4] x)
        => ({TYPES[kind]}[4] t{index}, float[1,4] y) {CONSTANTS % weights}
        {{ {head} {nodes} y = MatMul(x, w) }}""",
        opset=17,
    )


def feeds(rng, ranges):
    def drawn(name, pool, dtype):
        low, high = ranges.get(name, (-np.inf, np.inf))
        return np.array(rng.choices([x for x in pool if low <= x <= high], k=4), dtype)

    for _ in range(12):
        feed = {name: drawn(name, WHOLE, np.int64) for name in "no"}
        feed |= {name: drawn(name, REAL, np.float32) for name in "uv"}
        feed["o"][0] = feed["n"][0] - (feed["n"][0] > 0)  # neighbours, which a float may confuse
        feed["gaps"] = np.float32(rng.choices([np.nan, 1, -2], k=4))
        yield feed | {"x": np.float32([[rng.uniform(-2, 2) for _ in range(4)]])}


def jobs(rng):
    yield {"int32": True}
    yield {"float16": True}
    yield {"target": rng.choice(sorted(shipped_targets()))}


def agrees(got, want, share):
    if want.dtype.kind != "f":
        return np.array_equal(got, want)
    slack = share * np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, 0, slack, equal_nan=True)


def judge(before, job, runs):
    try:
        after = onnx_rules.rewrite(before, **job)
    except onnx_rules.GoalError:
        return Verdict.REFUSED, ""
    except Exception as error:
        return Verdict.RAISES, repr(error)
    try:
        onnx.checker.check_model(after, full_check=True)
        # onnx's reference implementation computes in true float16.
        session = ReferenceEvaluator(after) if "float16" in job else support.session(after)
        with warnings.catch_warnings(action="ignore"):
            found = [session.run(None, feed) for feed, _ in runs]
    except Exception as error:
        return Verdict.NO_KERNEL if "NOT_IMPLEMENTED" in str(error) else Verdict.BROKEN, str(error)
    share = 2e-2 if "float16" in job else 1e-5
    for got, (feed, wanted) in zip(found, runs, strict=True):
        if not all(agrees(*pair, share) for pair in zip(got, wanted, strict=True)):
            return Verdict.WRONG, f"{onnx.printer.to_text(before)}\n{feed}\n{got}, not {wanted}"
    return Verdict.RIGHT, ""


def outcomes(seed):
    rng = random.Random(seed)
    before = graph(rng)
    ends = rng.choice([(0, 255), (-1, 4095), (-(2**30), 2**30)])
    ranges = rng.choice([{}, dict.fromkeys("no", ends), dict.fromkeys("nouv", ends)])
    session = support.session(before)
    runs = [(feed, session.run(None, feed)) for feed in feeds(rng, ranges)]
    return [Outcome(seed, job, *judge(before, job | {"ranges": ranges}, runs)) for job in jobs(rng)]
