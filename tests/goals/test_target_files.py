"""`accept`, `reject` and `runner`, judged on paper."""

from importlib.util import find_spec

import onnx_ir as ir
import pytest
from support import assert_equivalent, model, op_types, rewritten

import onnx_rules
from onnx_rules import GoalError, RuleError, UsageError
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

UNARY = "g (float[2,3] x) => (float[2,3] y) { a = Softsign(x) y = Relu(a) }"


@pytest.fixture
def target(tmp_path):
    def write(text, name="chip.rule"):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


def fitted(text, target, opset=18, **options):
    before = model(text, opset)
    after = onnx_rules.rewrite(before, target=target, **options)
    assert_equivalent(before, after)
    return after


def report(text, target, opset=18):
    return Pipeline(Options(target=target, allow_partial=True)).run(
        ir.from_proto(model(text, opset))
    )


@pytest.mark.parametrize(
    "text",
    [
        "reject Softsign",
        "reject Erf, Softsign",
        "reject Softsign(x) when rank(x) == 2",
        "reject Op for Op in (Tan, Softsign)",
        "def flat(x) = rank(x) < 3\nreject s when flat(x) where s = Softsign(x)",
        "accept Relu, Abs\naccept Add, Div, com.microsoft.Gelu",
    ],
)
def test_what_is_rejected_is_respelled_and_nothing_else(text, target):
    assert op_types(fitted(UNARY, target(text))) == ["Abs", "Add", "Div", "Relu"]


CONV = "g (float[1,2,6,6] x, float[2,1,3,3] w, float[2] b) => (float[1,2,2,2] y) { y = Conv<group = 2, strides = [2,2]>(x, w, b) }"
SPLIT = "g (float[4] x) => (float[2] y, float[2] z) { y, z = Split<num_outputs = 2>(x) }"
CONCAT = "g (float[2] x) => (float[6] y) { n = Neg(x) y = Concat<axis = 0>(n, x, x) }"


@pytest.mark.parametrize(
    ("text", "line", "rejects"),
    [
        (CONV, "reject Conv(x, w) when rank(w) == 4", True),
        (CONV, "reject Conv(x, w) when rank(w) > 4", False),
        (CONV, "reject Conv(group=2)", True),
        (CONV, "reject Conv(group=1)", False),
        (CONV, "reject Conv(B=none)", False),
        (CONV, "reject Conv(dilations=d?) when present(d)", False),
        (CONV, "reject Conv(x, w) when not const(w)", True),
        (CONV, "reject v when rank(v) > 3", True),
        (CONV, "reject v when dtype(v) == bool", False),
        (SPLIT, "reject Split(x) when rank(x) == 1", True),
        (CONCAT, "reject Concat(Neg)", True),
        (CONCAT, "reject Concat(Abs)", False),
    ],
)
def test_a_reject_ignores_what_it_does_not_mention(text, line, rejects, target):
    told = report(text, target(line))
    assert bool(told.firings or told.unreached) == rejects and not told.undecided


def test_a_node_is_taken_as_written_where_its_opset_meant_something_else(target):
    text = "g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis = 1>(x) }"
    assert report(text, target("reject Softmax(x) when rank(x) == 3"), opset=11).firings


def test_the_comment_is_the_reason(target):
    text = "g (float[2,2] x) => (float y) { y = Det(x) }"
    with pytest.raises(GoalError, match=r"Det at y: chip\.rule: It has no solver; no rule"):
        fitted(text, target("# It has no solver.\nreject Det"))


def test_an_unknown_guard_does_not_reject_and_is_reported(target):
    text = "g (float[N,3] x) => (float[N,3] y) { y = Softsign(x) }"
    told = report(text, target("reject Softsign(x) when size(x) > 100"))
    assert not told.firings and not told.unreached
    assert [(item.operator, item.node) for item in told.undecided] == [("Softsign", "y")]


def test_its_own_rules_come_first_and_only_where_needed(target):
    rules = "reject Softsign\nSoftsign(x) => x * Reciprocal(1 + Abs(x))\nRelu(x) => Max(x, 0)"
    assert op_types(fitted(UNARY, target(rules))) == ["Abs", "Add", "Reciprocal", "Mul", "Relu"]


def test_simplify_does_not_undo_a_spelling(target):
    text = "g (float[3] x) => (float[1,3,1] y) <int64[2] a = {0, 2}> { y = Unsqueeze(x, a) }"
    path = target("reject Unsqueeze(x, axes) when len(axes) > 1\nreject Reshape")
    assert op_types(fitted(text, path, rules="simplify")) == ["Unsqueeze", "Unsqueeze"]


def test_masks_become_floats(target):
    text = """g (float[2,3] x, int64[2,3] m) => (float[2,3] y) <float low = {-9}> {
        b = Cast<to = 9>(m) p = Greater(x, low) both = And(b, p) y = Where(both, x, low) }"""
    after = fitted(text, target("reject v when dtype(v) == bool"))
    assert not {"And", "Greater", "Where"} & set(op_types(after))


@pytest.mark.parametrize(("opset", "moved"), [(11, 13), (15, 15), (20, 17)])
def test_the_model_moves_into_the_accepted_range(opset, moved, target):
    assert fitted(UNARY, target("accept opset 13 to 17"), opset).opset_import[0].version == moved


def test_an_opset_outside_the_range_is_a_wrong_call(target):
    with pytest.raises(UsageError, match="accepts opset 13 to 17, not 18"):
        onnx_rules.rewrite(model(UNARY), target=target("accept opset 13 to 17"), opset=18)


def test_a_version_builds_on_another(target):
    target("accept opset 9 to 13\nreject Softsign", "old.rule")
    after = fitted(UNARY, target('include "old.rule"\naccept opset 9 to 17'))
    assert after.opset_import[0].version == 17 and "Softsign" not in op_types(after)


@pytest.mark.parametrize("runner", ["import nunpy", "def run(path, feeds): import nunpy"])
def test_a_missing_module_in_ones_own_runner_is_an_error(target, runner):
    target(runner, "chip.py")
    with pytest.raises(UsageError, match="No module named 'nunpy'"):
        report(UNARY, target('reject Softsign\nrunner "chip.py"'))


@pytest.fixture
def tract_module(tmp_path, monkeypatch):
    """Puts a module with this text in the place of tract."""

    def install(text):
        (tmp_path / "tract.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return install


@pytest.mark.skipif(find_spec("tract") is not None, reason="tract is installed")
def test_without_a_shipped_back_end_the_file_alone_decides(target):
    told = report(UNARY, target('include "tract"\nreject Softsign'))
    assert told.fired == {"softsign": 1} and told.target is None
    assert "nothing was run" in told.notices[0] and "'tract'" in told.notices[0]


@pytest.mark.parametrize("text", ["import its_library", "raise ImportError('its_library')"])
def test_a_back_end_that_is_installed_and_broken_is_an_error(tract_module, text):
    tract_module(text)
    with pytest.raises(UsageError, match=r"fails to load.*its_library"):
        report(UNARY, "tract")


def test_no_python_refuses_runners_but_the_shipped_ones(target):
    for path in (target("", "chip.py"), target('runner "chip.py"')):
        with pytest.raises(UsageError, match="--no-python forbids"):
            Pipeline(Options(target=path, allow_python=False))
    assert not Pipeline(Options(target=target('include "tract"'), allow_python=False)).warnings


def test_an_operator_list_with_a_reserved_name(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    target("Relu Abs Add Div", "tract")
    with pytest.raises(UsageError, match=r"list of operators, rename it to .*list\.txt"):
        fitted(UNARY, target("Relu, Abs, Add, Div", "list.rule"))
    (tmp_path / "list.rule").rename("list.txt")
    for path in ("./tract", "list.txt"):
        assert op_types(fitted(UNARY, path)) == ["Abs", "Add", "Div", "Relu"]


@pytest.mark.parametrize(
    "rules",
    [
        "def reject(x) = Softsign(x)\nreject(x) => x / (1 + Abs(x))",
        "def accept(x) = Softsign(x)\naccept (x) # reject\n  => x / (1 + Abs(x))",
        "runner => x / (1 + Abs(x)) where runner = Softsign(x)",
        "rule reject: Softsign(accept) => accept / (1 + Abs(accept))",
    ],
)
def test_the_words_stay_free_as_names(rules):
    assert "Softsign" not in op_types(rewritten(UNARY, rules))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("accept Sofmax", "did you mean Softmax"),
        ("reject Sofmax", "did you mean Softmax"),
        ("accept Softmax@11", "takes no version"),
        ("accept opset 13 to 9", "holds no opset"),
        ("accept opset 9 to 11\naccept opset 13", "given twice"),
        ("reject Relu(x) within 0.1", "means nothing to a `reject`"),
        ("fallback Relu(x) assumes x > 0", "means nothing to a `fallback`"),
        ("reject Relu(x) when rank(w) > 1", "w is not bound"),
        ('runner "missing.py"', "there is no file"),
    ],
)
def test_mistakes(text, message, target):
    with pytest.raises(RuleError, match=message):
        Pipeline(Options(target=target(text)))


def test_rules_and_targets_are_not_mixed_up_silently(target):
    with pytest.raises(UsageError, match="rules go to -r"):
        Pipeline(Options(target=target("Relu(x) => Max(x, 0)")))
    assert "only with --target" in Pipeline(Options(rules=(target("reject Erf"),))).warnings[0]


def test_simplify_does_not_merge_a_constant_that_the_target_wants_apart(target):
    chip = target(
        "reject _ + c when const(c) and Mul in read_by(c)\n"
        "rule own_constant: x + c => x + Identity(c) when const(c)\n"
    )
    text = """g (float[2] x) => (float[2] y) <float[2] c = {2, 3}, float[2] same = {2, 3}> {
        a = Mul(x, c) b = Relu(a) d = Add(b, c) e = Tanh(d) y = Mul(e, same)
    }"""
    after = fitted(text, chip, rules=["simplify"])
    first, added, last = (node.input[1] for node in after.graph.node if len(node.input) == 2)
    assert first == last != added
