"""The search, on a back end with planted faults."""

import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.reference
import onnx_ir as ir
import pytest
from planted import planted, refuses
from support import assert_equivalent, model, op_types, operators, random_feed, run

import onnx_rules
from onnx_rules import GoalError, UsageError
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline
from onnx_rules.search import driver

CHAIN = """g (float[2,3] x) => (float[2,3] y) {
    a = Relu(x) b = Softsign(a) c = Tanh(b) d = Softsign(c) y = Sigmoid(d) }"""


def searched(before, target, **options):
    """The result, which runs right on the back end, and the report."""
    before = model(before) if isinstance(before, str) else before
    subject = ir.from_proto(before)
    report = Pipeline(Options(target=str(target), **options)).run(subject)
    after = ir.to_proto(subject)
    assert_equivalent(before, after)
    if target.suffix == ".py":
        onnx.save(after, path := target.with_name("result.onnx"))
        feed = random_feed(before, seed=5)
        there = runpy.run_path(str(target))["run"](path, feed)
        for got, want in zip(there, run(before, feed), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    return after, report


def rejected(report):
    return [line for line in report.target.learned if line.startswith(("reject", "accept"))]


def test_a_model_that_runs_is_left_alone(tmp_path):
    after, report = searched(CHAIN, planted(tmp_path, refuses("op == 'Erf'")))
    assert after == ir.to_proto(ir.from_proto(model(CHAIN))) and not report.firings
    assert report.target.ran_right and not report.target.learned


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("raise RuntimeError('no')", "error: RuntimeError: no"),
        ("os.abort()", "crash: chip.py crashed with SIGABRT"),
        ("time.sleep(1000)", "hang: "),
        ("node.op_type = 'Tanh'", "wrong value: "),
    ],
    ids=["error", "crash", "hang", "wrong value"],
)
def test_each_kind_of_failure_is_cured(fault, kind, tmp_path, own_process):
    text = "g (float[2,3] x) => (float[2,3] y) { a = Neg(x) b = Softsign(a) y = Exp(b) }"
    after, report = searched(text, planted(tmp_path, f"if op == 'Softsign': {fault}"))
    assert op_types(after) == ["Neg", "Abs", "Add", "Div", "Exp"]
    assert rejected(report) == ["reject Softsign"]
    assert report.target.learned[1].startswith(f"# {kind}")


def test_a_first_cure_that_fails_too_and_what_is_learned_does_without_the_runner(tmp_path):
    target = planted(tmp_path, refuses("op in ('Softsign', 'Abs')"))
    after, report = searched(CHAIN, target)
    assert rejected(report) == ["reject Softsign", "reject Abs"]
    assert {"Relu", "Tanh", "Sigmoid"} <= set(op_types(after))
    for lines in (rejected(report), report.target.learned):
        (tmp_path / "saved.rule").write_text("\n".join(lines))
        again, told = searched(CHAIN, tmp_path / "saved.rule")
        assert op_types(again) == op_types(after)
        assert told.target is None or not told.target.learned


def test_without_a_cure_it_says_what_it_found_and_changes_nothing(tmp_path):
    text = "g (float[2,2] x) => (float y) { a = Softsign(x) [hard] y = Det(a) }"
    subject = ir.from_proto(model(text))
    with pytest.raises(GoalError, match=r"Det at hard: on chip\.py, it fails") as caught:
        onnx_rules.rewrite(subject, target=planted(tmp_path, refuses("op in ('Det', 'Softsign')")))
    assert "Det is not supported" in str(caught.value)
    assert "reject Softsign" in str(caught.value) and "reject Det" in str(caught.value)
    assert "with --end-at a, and" in str(caught.value).splitlines()[-1]
    assert [node.op_type for node in subject.graph] == ["Softsign", "Det"]


def test_only_the_nodes_that_fail_change_and_in_the_cheapest_way(tmp_path):
    text = """g (float[2,3,4] x) => (float[2,3,4] y) {
        a = Softmax<axis = -1>(x) b = Softmax<axis = 1>(a) y = Softmax<axis = -1>(b) }"""
    fault = refuses("op == 'Softmax' and attribute(node, 'axis') == 1")
    after, report = searched(text, planted(tmp_path, fault))
    assert operators(after)["Softmax"] == 3 and len(after.graph.node) <= 5
    assert rejected(report) == ["reject Softmax(axis=1)"]


@pytest.mark.parametrize(
    ("written", "lacks"), [("<axis = 0>", "is not None"), ("", "is None")], ids=["out", "in"]
)
def test_a_default_is_left_out_or_written(written, lacks, tmp_path):
    text = f"g (float[4,3] x) => (float[2,3] y) <int64[2] i = {{3, 1}}> {{ y = Gather{written}(x, i) }}"
    fault = refuses(f"op == 'Gather' and attribute(node, 'axis') {lacks}")
    assert op_types(searched(text, planted(tmp_path, fault))[0]) == ["Gather"]


def test_two_nodes_that_fail_only_together(tmp_path):
    text = """g (float[2,3] x) => (float[2,3] y) {
        a = Softsign(x) b = Exp(a) c = Relu(b) d = Softsign(c) e = Neg(d) y = Exp(e) }"""
    fault = refuses("op == 'Exp' and maker.get(node.input[0]) == 'Softsign'")
    after, report = searched(text, planted(tmp_path, fault))
    assert (operators(after)["Softsign"], operators(after)["Exp"]) == (1, 2)
    assert rejected(report) == ["reject Exp(Softsign)"]


def test_of_several_nodes_the_one_at_fault_is_respelled(tmp_path):
    text = """g (float[2,1,4] x) => (float[1,4] y) <int64 i = {1}, float[4] k = {1, 2, 3, 4}> {
        a = Gather(x, i) b = Mul(a, k) c = Add(b, k) y = Softsign(c) }"""
    fault = refuses("op == 'Softsign' and {'Gather', 'Add', 'Mul'} <= {*maker.values()}")
    _, report = searched(text, planted(tmp_path, fault))
    assert len(rejected(report)) == 1 and len(report.firings) == 1


def test_a_limit_is_learned_from_all_its_cases_at_once(tmp_path):
    text = """g (float[1,4,5,5] x, float[4,4,1,1] w, float[4,2,3,3] v, float[4,1,3,3] u) => (float[1,4,1,1] y) {
        a = Conv(x, w) b = Conv<group = 2>(a, v) c = Conv(b, w) y = Conv<group = 4>(c, u) }"""
    fault = refuses("op == 'Conv' and (attribute(node, 'group') or 1) > 1")
    after, report = searched(text, planted(tmp_path, fault))
    assert rejected(report) == ["reject Conv(group=given) when given > 1"]
    assert report.fired == {"conv_group_by_group": 2} and operators(after)["Conv"] == 8


def test_a_small_error_that_grows_is_traced_to_its_source(tmp_path):
    text = """g (float[2,8] x) => (float[2,8] y) <float k = {300}> {
        a = Neg(x) b = HardSigmoid(a) c = Relu(b) d = Mul(c, k) e = Sin(d) y = Neg(e) }"""
    fault = "if op == 'HardSigmoid': del node.attribute[:]; node.attribute.append(onnx.helper.make_attribute('beta', 0.5002))"
    after, report = searched(text, planted(tmp_path, fault))
    assert rejected(report) == ["reject HardSigmoid"] and "Sin" in op_types(after)


def test_a_back_end_that_needs_fixed_sizes_says_so(tmp_path):
    target = planted(tmp_path, refuses("not types[graph.input[0].name].shape.dim[0].dim_value"))
    text = CHAIN.replace("[2,3]", "[N,3]")
    with pytest.raises(GoalError, match="pin them with --shape"):
        onnx_rules.rewrite(model(text), target=target)
    assert onnx_rules.rewrite(model(text), target=target, shapes={"x": [2, 3]})


def test_a_fusion_comes_before_an_approximation(tmp_path):
    gelu = model("g (float[2,3] x) => (float[2,3] y) { y = Gelu(x) }", 20)
    spelled = onnx_rules.rewrite(gelu, without="Gelu")
    after, report = searched(spelled, planted(tmp_path, refuses("op == 'Erf'")))
    assert op_types(after) == ["Gelu"] and not report.assumptions


def test_a_limit_on_the_rank_is_learned_as_one(tmp_path):
    text = """g (float[1,8,2,2] x) => (float[1,2,4,4] y)
        <int64[6] s = {1,2,2,2,2,2}, int64[4] t = {1,2,4,4}> {
        a = Reshape(x, s) r = Relu(a) b = Transpose<perm = [0,1,4,2,5,3]>(r) y = Reshape(b, t) }"""
    fault = refuses("max(map(rank, [*node.input, *node.output])) > 4")
    assert rejected(searched(text, planted(tmp_path, fault))[1]) == ["reject v when rank(v) > 4"]


@pytest.mark.parametrize(
    ("condition", "opset"),
    [("opset > 14", 14), ("op == 'ReduceProd' and len(node.input) > 1", 17)],
    ids=["any model", "one operator"],
)
def test_another_opset(condition, opset, tmp_path):
    text = "g (float[N,M] x) => (float[N,1] y) <int64[1] a = {1}> { y = ReduceProd(x, a) }"
    after, report = searched(text, planted(tmp_path, refuses(condition)))
    assert after.opset_import[0].version == opset
    assert rejected(report) == [f"accept opset {opset}"]


@pytest.mark.parametrize(
    "text",
    [
        """g (float[2] x, bool c) => (float[2] y) { r = Relu(x) y = If(c) <
            then_branch = t () => (float[2] a) { a = Neg(r) },
            else_branch = e () => (float[2] b) { n = Neg(r) b = Softsign(n) }> }""",
        """g (float[2] x) => (float[2] y) <int64 n = {3}, bool c = {1}> { y = Loop(n, c, x) <
            body = b (int64 i, bool go, float[2] s) => (bool on, float[2] t)
            { on = Identity(go) u = Softsign(s) t = Add(u, x) }> }""",
        """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[2] x) => (float[2] y) { a = local.F(x) y = Neg(a) }
        <domain: "local", opset_import: ["" : 18]> F (v) => (w) { u = Softsign(v) w = Exp(u) }""",
    ],
    ids=["If", "Loop", "function"],
)
def test_a_fault_inside_a_body(text, tmp_path):
    after, report = searched(text, planted(tmp_path, refuses("op == 'Softsign'")))
    assert rejected(report) == ["reject Softsign"]
    assert operators(after).keys() & {"If", "Loop", "F"}


def test_a_back_end_without_functions_gets_them_inlined(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[2] x) => (float[2] y) { a = local.F(x) y = Neg(a) }
        <domain: "local", opset_import: ["" : 18]> F (v) => (w) { w = Exp(v) }"""
    after, _ = searched(text, planted(tmp_path, refuses("node.domain")))
    assert op_types(after) == ["Exp", "Neg"] and not after.functions


def test_a_simplification_that_breaks_the_model_is_left_undone(tmp_path):
    text = """g (float[2,2] x) => (float y) {
        a = Neg(x) b = Neg(a) c = Sin(b) d = Identity(c) y = Det(d) }"""
    fault = refuses("op == 'Det' and maker.get(node.input[0]) == 'Sin'")
    after, _ = searched(text, planted(tmp_path, fault), rules=("simplify",))
    assert "Neg" not in op_types(after)


def test_a_model_is_never_left_worse_than_it_was(tmp_path):
    text = "g (float[2,2] x) => (float y) { a = Neg(x) b = Neg(a) y = Det(b) }"
    fault = refuses("'Det' in maker.values() and 'Neg' not in maker.values()")
    after, report = searched(text, planted(tmp_path, fault), rules=("simplify",))
    assert op_types(after) == ["Neg", "Neg", "Det"] and report.notices


def test_the_back_end_has_the_last_word_over_its_file(tmp_path):
    planted(tmp_path, "pass")
    (tmp_path / "chip.rule").write_text('reject Det, Softsign\nrunner "chip.py"')
    text = "g (float[2,2] x) => (float y) { a = Softsign(x) y = Det(a) }"
    after, report = searched(text, tmp_path / "chip.rule")
    assert op_types(after) == ["Abs", "Add", "Div", "Det"] and not report.unreached


def test_a_result_that_is_right_only_on_the_sample_does_not_pass(tmp_path):
    text = "g (float[16] x, float[16] state) => (float[16] y) { y = Add(x, state) }"
    forgets = "if op in ('Add', 'Sum', 'Sub'): node.op_type = {'Sub': 'Add'}.get(op, 'Sub')"
    sample = {"x": np.arange(16, dtype=np.float32), "state": np.zeros(16, np.float32)}
    with pytest.raises(GoalError, match="wrong value"):
        onnx_rules.rewrite(model(text), target=planted(tmp_path, forgets), inputs=sample)


def test_the_time_limit_ends_the_search(tmp_path, own_process):
    target = planted(tmp_path, "if op == 'Softsign': time.sleep(1000)")
    with pytest.raises(GoalError, match="time limit of 2 seconds"):
        onnx_rules.rewrite(model(CHAIN), target=target, time_limit=2)


def test_verify_looks_at_the_result_of_a_search(tmp_path):
    _, report = searched(CHAIN, planted(tmp_path, refuses("op == 'Softsign'")), verify=True)
    assert report.verification.verdict == "verified" and report.fired == {"softsign": 2}


def test_a_folder_on_an_executor(tmp_path, own_process):
    (tmp_path / "in").mkdir()
    for name in "ab":
        onnx.save(model(CHAIN), tmp_path / "in" / f"{name}.onnx")
    target = planted(tmp_path, refuses("op == 'Softsign'"))
    with ThreadPoolExecutor(2) as executor:
        results = onnx_rules.rewrite_files(
            tmp_path / "in", tmp_path / "out", target=target, executor=executor
        )
    assert [rejected(result.report) for result in results] == [["reject Softsign"]] * 2
    assert "Softsign" not in op_types(onnx.load(results[1].destination))


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("def run(path, feeds): raise OSError('no chip')", GoalError, "even on a model of one Relu.*no chip"),
        ("def run(path, feeds): return feeds", GoalError, "gave a dict, not a list"),
        ("def go(path, feeds): pass", UsageError, "no function run"),
        ("def run(:", UsageError, "fails to load: SyntaxError"),
        ("import no_such_chip", UsageError, "No module named 'no_such_chip'"),
        ("def run(path, feeds): import no_such_chip", UsageError, "No module named 'no_such_chip'"),
    ],
)  # fmt: skip
def test_a_broken_runner(code, error, message, tmp_path, own_process):
    (tmp_path / "chip.py").write_text(code)
    with pytest.raises(error, match=message):
        onnx_rules.rewrite(model(CHAIN), target=tmp_path / "chip.py")


def test_a_provider_runs_what_it_loads():
    """onnxruntime's Attention does not broadcast a mask along the queries."""
    text = """g (float[2,2,3,4] q, float[2,2,5,4] k, float[2,2,5,4] v, float[2,1,1,5] m)
        => (float[2,2,3,4] y) { y = Attention(q, k, v, m) }"""
    before = model(text, 23)
    feed = random_feed(before)
    with pytest.raises(Exception, match=r"(?i)mask"):
        run(before, feed)
    (got,) = run(onnx_rules.rewrite(before, target="cpu"), feed)
    (want,) = onnx.reference.ReferenceEvaluator(before).run(None, feed)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_a_deliberate_change_is_no_fault_of_the_back_end(tmp_path):
    halving = {"texts": ("Sigmoid(x) => Sigmoid(x) * 0.5",)}
    for target in ("cpu", str(planted(tmp_path, "pass"))):
        with pytest.raises(GoalError, match=r"differs on onnxruntime too.*\nnext: .*--tolerance"):
            Pipeline(Options(target=target, **halving)).run(ir.from_proto(model(CHAIN)))
        allowed = Pipeline(Options(target=target, tolerance=0.6, **halving))
        assert allowed.run(ir.from_proto(model(CHAIN))).target.ran_right


def test_the_model_is_written_in_the_form_that_ran(tmp_path):
    before = model("g (float[2,512] x) => (float[2,512] y) { y = Add(x, w) }")
    before.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(512, np.float32), "w"))
    onnx.save(before, tmp_path / "in.onnx", save_as_external_data=True, location="in.data")
    out = tmp_path / "out" / "m.onnx"
    (result,) = onnx_rules.rewrite_files(
        tmp_path / "in.onnx", out, target=planted(tmp_path, "pass")
    )
    assert list(out.parent.iterdir()) == [out] and "one file" in result.report.notices[0]
    assert_equivalent(onnx.load(tmp_path / "in.onnx"), onnx.load(out))


def test_without_inputs_loading_decides_for_a_provider():
    text = "g (float[2] x) => (float[1] y) <int64[1] i = {7}> { y = Gather(x, i) }"
    report = Pipeline(Options(target="cpu")).run(ir.from_proto(model(text)))
    assert report.target is None and "loading alone decided" in report.notices[0]


def test_at_the_first_failure_every_constant_subgraph_is_folded(tmp_path):
    text = """g (float[300,300] x) => (float[300,300] y) <int64[2] s = {300, 300}> {
        ones = ConstantOfShape<value = float[1] {1}>(s) mask = Trilu(ones) y = Mul(x, mask) }"""
    assert "Trilu" in op_types(onnx_rules.rewrite(model(text)))  # it would grow the file
    after, report = searched(text, planted(tmp_path, refuses("op == 'Trilu'")))
    assert op_types(after) == ["Mul"] and not report.target.learned


def test_there_is_a_way_back_from_simplifying(tmp_path):
    text = """g (float[2,2] x) => (float y) {
        a = Softsign(x) b = Neg(a) c = Neg(b) y = Det(c) }"""
    breaks = refuses("'Det' in maker.values() and 'Neg' not in maker.values()")
    after, _ = searched(text, planted(tmp_path, refuses("op == 'Softsign'"), breaks))
    assert "Neg" in op_types(after) and "Softsign" not in op_types(after)


def test_a_refusal_lists_all_blockers_and_ends_in_a_next_step(tmp_path):
    text = """g (float[2,2,2] x) => (int64[1,?] y) {
        a = Det(x) b = Softsign(a) y = NonZero(b) }"""
    target = planted(tmp_path, refuses("op in ('Det', 'Softsign', 'NonZero')"))
    with pytest.raises(GoalError) as caught:
        onnx_rules.rewrite(model(text), target=target)
    lines = str(caught.value).splitlines()
    assert [line.split()[0] for line in lines if "on chip.py" in line] == ["Det", "NonZero"]
    assert lines[-1].startswith("next: give a rule of your own, as in -e 'Det(x) => ...'")


def test_a_known_dead_end_comes_before_any_other_fault(tmp_path):
    planted(tmp_path, refuses("op in ('Det', 'Softsign')"))
    (tmp_path / "chip.rule").write_text('reject Det\nrunner "chip.py"')
    with pytest.raises(GoalError, match="Det is not supported") as caught:
        searched(
            "g (float[2,2] x) => (float y) { a = Softsign(x) y = Det(a) }", tmp_path / "chip.rule"
        )
    assert "reject Softsign" not in str(caught.value)


def test_the_back_end_is_asked_before_planning_uses_up_the_time(tmp_path, monkeypatch):
    planted(tmp_path, "pass")
    (tmp_path / "chip.rule").write_text('reject Softsign\nrunner "chip.py"')
    monkeypatch.setattr(driver, "_PLANNING_SHARE", 0)
    after, report = searched(CHAIN, tmp_path / "chip.rule")
    assert operators(after)["Softsign"] == 2 and "planning took too long" in report.notices[0]


def test_a_rule_of_the_user_chains_with_the_target_or_is_named(tmp_path):
    (tmp_path / "chip.rule").write_text("reject Softsign, Det")
    text = "g (float[1,1] x) => (float[1,1] y) { a = Tanh(x) y = Relu(a) }"
    rules = ("Tanh(x) => Softsign(x)", "rule by_det: Relu(x) => x * Det(x)")
    subject = ir.from_proto(model(text))
    report = Pipeline(Options(target=str(tmp_path / "chip.rule"), texts=rules)).run(subject)
    assert [node.op_type for node in subject.graph] == ["Abs", "Add", "Div", "Relu"]
    assert any("by_det was set aside at y, as it would build Det" in n for n in report.notices)


def test_a_rule_of_the_user_that_the_target_undoes_ends(tmp_path):
    (tmp_path / "chip.rule").write_text("reject Softsign")
    text = (
        "g (float[2] x) => (float[2] y) <float k = {1}> { a = Abs(x) b = Add(k, a) y = Div(x, b) }"
    )
    options = Options(
        target=str(tmp_path / "chip.rule"), texts=("x / (1 + Abs(x)) => Softsign(x)",)
    )
    report = Pipeline(options).run(ir.from_proto(model(text)))
    assert "Softsign" not in report.operators_after and "was set aside" in report.notices[0]
