"""Mistakes in rule files. Refresh the golden file with `pytest --update-golden`."""

import contextlib
import random
import re
from pathlib import Path

import pytest
from support import model

import onnx_rules
from onnx_rules.loading import packs

HERE = Path(__file__).parent
ABS = "g (float[2,3] x) => (float[2,3] y) { y = Abs(x) }"


def test_all_of_a_files_mistakes_are_reported_at_once(monkeypatch, request):
    monkeypatch.chdir(HERE)
    with pytest.raises(onnx_rules.RuleError) as caught:
        onnx_rules.load("mistakes.rule")
    golden = HERE / "mistakes.txt"
    if request.config.getoption("--update-golden"):
        golden.write_text(f"{caught.value}\n", encoding="utf-8")
    assert f"{caught.value}\n" == golden.read_text(encoding="utf-8")
    assert all(diagnostic.mend for diagnostic in caught.value.diagnostics)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.rule": 'include "b.rule"\nAbs(x) => helper(x)'}, r"a\.rule:1:9.*no file [^:]*$"),
        ({"a.rule": 'include "b.rule"', "b.rule": 'include "a.rule"'}, "includes itself"),
        ({"a.rule": 'include "b.rule"', "b.rule": "Abs(x) => y"}, r"b\.rule:1:11.*not bound"),
        (
            {"a.rule": 'from "f.py" import gg', "f.py": "def g(): ..."},
            "no function gg; did you mean g",
        ),
        (
            {"a.rule": 'from "f.py" import g', "f.py": "import absent"},
            "fails to load: ModuleNotFound",
        ),
    ],
)
def test_mistakes_across_files(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(onnx_rules.RuleError, match=message):
        onnx_rules.load(tmp_path / "a.rule")


def doubling(side):
    defs = "def f0(x) = x + x\n"
    defs += "".join(f"def f{i + 1}(x) = f{i}(x) + f{i}(Abs(x))\n" for i in range(30))
    return defs + side


def nested(step, start, replacement):
    wheres = (f"where w{i + 1} = {step.format(f'w{i}')}" for i in range(40))
    return f"Abs(x) => {replacement} where w0 = {start} {' '.join(wheres)}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# " + "x" * 3_000_000, "limited to"),
        ("Abs(" * 5000 + "x" + ")" * 5000 + " => x", "nest deeper"),
        ("Abs(x) => x" + " + x" * 5000, "nest deeper"),
        ("Abs(x) => " + "-" * 5000 + "x", "nest deeper"),
        (
            "Abs(x) => w0\n" + "".join(f" where w{i} = w{i + 1}\n" for i in range(2000)),
            "nest deeper",
        ),
        (
            "Abs(x) => x\n" + "".join(f" for k{i} in (1, 2, 3, 4)\n" for i in range(30)),
            "more members",
        ),
        (doubling("f30(x) => x"), "expands to over"),
        (doubling("Abs(x) => f30(x)"), "may take"),
        ("Abs(x) => x when len(range(10**12)) > 0", "lists are limited"),
        ("Abs(x) => x when 10**10**10 > 0", "integers are limited"),
        ("Abs(x) => x when [[j for j in range(999999)] for i in range(999999)]", "may take"),
        ("Abs(x) => x when [range(999999) for i in range(9999)]", "may take"),
        (nested("[{0}, {0}]", "1", "x when w40 == w40"), "lists are limited"),
        (
            nested("Concat({0}, {0}, axis=0)", "[1.0]", "x + ReduceMax(w40)"),
            "constants are limited",
        ),
        ("Abs(x) => x when [max(big) for i in big] where big = range(99999)", "may take"),
        ("Max(*a, *b, *c, *d, *e, *f, *g, *h, Neg(x) | 1) => x", "may be tried"),
        ("Abs(x) => y\n" * 300, "over 200 mistakes"),
        ("Max(" + ", ".join(f"Abs(x{i})" for i in range(30)) + ") => x0", "nested patterns"),
    ],
    ids=lambda value: value[:24],
)
def test_a_limit_is_refused_clearly(text, message):
    wide = f"g (float[2] x) => (float[2] y) {{ a = Abs(x) y = Max({', '.join('a' * 30)}) }}"
    with pytest.raises(onnx_rules.RewriteError, match=message):
        onnx_rules.rewrite(model(wide), onnx_rules.parse(text))


def test_what_is_shared_is_checked_once(tmp_path):
    wheres = " ".join(f"where w{i + 1} = w{i} | w{i}" for i in range(40))
    assert onnx_rules.parse(f"w40 => x where w0 = Abs(x) {wheres}").describe()
    for level in range(40):
        (tmp_path / f"{level}.rule").write_text(f'include "{level + 1}.rule"\n' * 2)
    with pytest.raises(onnx_rules.RuleError, match="there is no file"):
        onnx_rules.load(tmp_path / "0.rule")


def test_a_huge_tensor_is_not_computed():
    rules = onnx_rules.parse("Abs(x) => Relu(x) + ReduceMax(Expand(0.0, [10**6, 10**6]))")
    assert "Expand" in {node.op_type for node in onnx_rules.rewrite(model(ABS), rules).graph.node}


def mutated(text, rng):
    tokens = re.findall(r"\w+|\s+|.", text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(tokens))
        tokens[at : at + rng.randint(0, 2)] = rng.choices(
            [*tokens, *"?*|~@.[(\"'\0"], k=rng.randint(0, 2)
        )
    return "".join(tokens)


def test_mutated_text_gives_a_result_or_a_rewrite_error():
    text = "\n\n".join(path.read_text() for path in packs.rule_files(packs.ROOT / "simplify"))
    items = [*re.split(r"\n\n", text), *(HERE / "mistakes.rule").read_text().splitlines()]
    subject = model(
        ABS.replace("y = Abs(x)", "a = Abs(x) b = Relu(a) c = Mul(a, b) y = Softmax(c)")
    )
    rng, loaded = random.Random(0), 0
    for _ in range(1500):
        with contextlib.suppress(onnx_rules.RewriteError):
            rules = onnx_rules.parse(mutated(rng.choice(items) + "\n", rng), allow_python=False)
            loaded += 1
            onnx_rules.rewrite(subject, rules)
    assert 50 < loaded < 1450
