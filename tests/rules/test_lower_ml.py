"""The operators of ai.onnx.ml as standard ones, against onnxruntime."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper
from support import model, operators, run

import onnx_rules
from onnx_rules.graph.body import Body
from onnx_rules.harness.executor import Executor
from onnx_rules.harness.reference import Reference

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]
# Thresholds and samples are drawn from these, so that many samples lie on a threshold.
POINTS = [-np.inf, -2.0, -1.5, -1.0, 0.0, 0.1, 1.0, 2.0, 2.5, 3.0, 40.0, np.inf, np.nan]
FEATURES = 3


def ml_model(op, dtype=np.float32, version=3, opset=17, **attributes):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    scores = element if op == "TreeEnsemble" else onnx.TensorProto.FLOAT
    outputs = [helper.make_tensor_value_info("scores", scores, [None, None])]
    if "Classifier" in op:
        is_text = "classlabels_strings" in attributes
        label = onnx.TensorProto.STRING if is_text else onnx.TensorProto.INT64
        outputs.insert(0, helper.make_tensor_value_info("label", label, [None]))
    given = {name: value for name, value in attributes.items() if value is not None}
    node = helper.make_node(op, ["x"], [v.name for v in outputs], domain="ai.onnx.ml", **given)
    x = helper.make_tensor_value_info("x", element, ["N", FEATURES])
    imports = [helper.make_opsetid("ai.onnx.ml", version), helper.make_opsetid("", opset or 1)]
    graph = helper.make_graph([node], "g", [x], outputs)
    return helper.make_model(graph, ir_version=10, opset_imports=imports[: 2 if opset else 1])


def lowered(before):
    names = [node.op_type for node in before.graph.node if node.domain]
    after = onnx_rules.rewrite(before, without=names)
    onnx.checker.check_model(after, full_check=True)
    assert [entry.domain for entry in after.opset_import] == [""]
    return after


def assert_same(before, x, atol=1e-5):
    after = lowered(before)
    *label, scores = run(after, {"x": x})
    *wanted_label, wanted = run(before, {"x": x})
    np.testing.assert_array_equal(label, wanted_label)
    assert (scores.dtype, scores.shape) == (wanted.dtype, wanted.shape)
    np.testing.assert_allclose(scores, wanted, rtol=1e-5, atol=atol)
    return after


def samples(rng, dtype=np.float32):
    return rng.choice(
        POINTS if np.dtype(dtype).kind == "f" else range(-2, 4), (200, FEATURES)
    ).astype(dtype)


def forest(rng, prefix, weights_of, trees=4, depth=3, modes=MODES, stop=0.25, points=POINTS):
    """The attributes of random trees. `weights_of(tree)` gives a leaf's weights, by target."""
    nodes, weights = [], []

    def grow(tree, ids, level):
        own, place = next(ids), len(nodes)
        nodes.append((tree, own, "LEAF", 0, 0.0, 0, 0, 0))
        if level == depth or rng.random() < stop:
            weights.extend((tree, own, k, float(w)) for k, w in weights_of(tree).items())
        else:
            test = modes[rng.integers(len(modes))], int(rng.integers(FEATURES))
            sides = grow(tree, ids, level + 1), grow(tree, ids, level + 1)
            threshold = float(points[rng.integers(len(points))])
            nodes[place] = (tree, own, *test, threshold, *sides, int(rng.integers(2)))
        return own

    for tree in range(trees):
        grow(tree, itertools.count(), 0)
    names = "treeids nodeids modes featureids values truenodeids falsenodeids"
    columns = zip(
        [*names.split(), "missing_value_tracks_true"], zip(*nodes, strict=True), strict=True
    )
    attributes = {f"nodes_{name}": list(column) for name, column in columns}
    columns = zip(["treeids", "nodeids", "ids", "weights"], zip(*weights, strict=True), strict=True)
    return attributes | {f"{prefix}_{name}": list(column) for name, column in columns}


def weighting(rng, form, targets):
    """Sixty-fourths add up exactly, in any order."""

    def weight():
        return rng.integers(-64, 65) / 64

    return {
        "all": lambda tree: {k: weight() for k in range(targets)},
        "by tree": lambda tree: {tree % targets: weight()},
        "some": lambda tree: {int(k): weight() for k in rng.integers(targets, size=2)},
    }[form]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), MODES], ids=",".join)
def test_samples_take_the_same_branches(modes, dtype):
    rng = np.random.default_rng(len(modes[0]) + len(modes))
    trees = forest(rng, "class", weighting(rng, "all", 3), modes=modes, trees=8)
    before = ml_model("TreeEnsembleClassifier", dtype, classlabels_int64s=[4, 2, 9], **trees)
    assert_same(before, samples(rng, dtype), atol=0)


@pytest.mark.parametrize("base", [False, True])
@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.parametrize(
    ("form", "targets"), [("all", 1), ("all", 2), ("by tree", 3), ("some", 5), ("by tree", 6)]
)
def test_regressor(form, targets, aggregate, base):
    rng = np.random.default_rng(targets)
    before = ml_model(
        "TreeEnsembleRegressor",
        n_targets=targets,
        aggregate_function=aggregate,
        base_values=[0.5 + k for k in range(targets)] if base else None,
        **forest(rng, "target", weighting(rng, form, targets)),
    )
    assert_same(before, samples(rng))


@pytest.mark.parametrize("base", [None, [0.25, -0.5, 0.0, 0.125]])
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("form", ["all", "by tree", "some"])
def test_classifier(form, transform, base):
    rng = np.random.default_rng(1)
    before = ml_model(
        "TreeEnsembleClassifier",
        classlabels_strings=list("abcd"),
        post_transform=transform,
        base_values=base,
        **forest(rng, "class", weighting(rng, form, 4), trees=3),
    )
    assert_same(before, samples(rng))


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize("lowest", [0, -16])
@pytest.mark.parametrize("base", [None, [0.125], [0.125, -0.25]])
@pytest.mark.parametrize("classes", [[0], [1], [0, 1]])
def test_binary_classifier(classes, base, lowest, transform):
    is_text = transform == "SOFTMAX"
    labels = {"classlabels_strings": ["a", "b"]} if is_text else {"classlabels_int64s": [5, 7]}
    rng = np.random.default_rng(2)
    trees = forest(rng, "class", lambda tree: {k: rng.integers(lowest, 17) / 64 for k in classes})
    before = ml_model(
        "TreeEnsembleClassifier", post_transform=transform, base_values=base, **labels, **trees
    )
    if classes == [1] and len(base or ()) == 2:  # onnxruntime ignores the trees here
        with pytest.raises(onnx_rules.GoalError):
            lowered(before)
    else:
        assert_same(before, samples(rng))


@pytest.mark.parametrize("trees", [6, 10, 14, 20, 30])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_tie_of_votes_is_decided_as_in_onnxruntime(classes, trees):
    """A random forest's leaves give 1 / trees to one class, and sums of those are rounded."""
    rng = np.random.default_rng(trees)

    def vote(tree):
        chosen = rng.integers(classes)
        return {k: (k == chosen) / trees for k in range(1 if classes == 2 else classes)}

    attributes = forest(rng, "class", vote, trees=trees)
    labels = list(range(classes))
    assert_same(
        ml_model("TreeEnsembleClassifier", classlabels_int64s=labels, **attributes), samples(rng)
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("aggregate", range(4))
@pytest.mark.parametrize("members", [[2.0], [0.0, 1.0, 3.0], [3.0, -1.0, 40.0, 0.0, 2.0]])
def test_tree_ensemble_with_sets(members, aggregate, dtype):
    def tensor(numbers, kind=dtype):
        return numpy_helper.from_array(np.array(numbers, kind))

    before = ml_model(
        "TreeEnsemble",
        dtype,
        version=5,
        n_targets=2,
        aggregate_function=aggregate,
        post_transform=aggregate,
        tree_roots=[0, 2],
        nodes_modes=tensor([6, 5, 2, 6], np.uint8),
        nodes_featureids=[0, 1, 2, 1],
        nodes_splits=tensor([0, 1, 0.1, 0]),
        nodes_missing_value_tracks_true=[1, 0, 1, 0],
        membership_values=tensor([*members, np.nan, 1, 2, np.nan]),
        nodes_truenodeids=[1, 1, 3, 4],
        nodes_trueleafs=[0, 1, 0, 1],
        nodes_falsenodeids=[0, 2, 3, 5],
        nodes_falseleafs=[1, 1, 1, 1],
        leaf_targetids=[0, 1, 0, 1, 1, 0],
        leaf_weights=tensor([1, 2, -4, 0.5, -0.25, 0.125]),
    )
    assert_same(before, samples(np.random.default_rng(3), dtype))


def test_a_large_forest_takes_few_nodes_and_no_more_than_its_size():
    rng = np.random.default_rng(4)
    points = rng.standard_normal(999).astype("f")
    by_tree = weighting(rng, "by tree", 50)
    trees = forest(rng, "target", by_tree, 200, 10, MODES[:1], stop=0.2, points=points)
    before = ml_model("TreeEnsembleRegressor", n_targets=50, **trees)
    after = assert_same(before, rng.choice(points, (20, FEATURES)), atol=0)
    assert len(trees["nodes_modes"]) > 30_000
    assert sum(operators(after).values()) <= 10 * 10 + 3
    assert after.ByteSize() < 45 * len(trees["nodes_modes"])


def stump(**changes):
    attributes = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [1, 0, 0],
        "nodes_values": [0.1, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [1.5, -2.0],
    }
    return ml_model("TreeEnsembleRegressor", n_targets=1, **attributes | changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"nodes_truenodeids": [0, 0, 0]},
        {"nodes_truenodeids": [7, 0, 0]},
        {"nodes_featureids": [-1, 0, 0]},
        {"nodes_values": [0.1]},
        {"target_ids": [0, 1]},
        {"target_nodeids": [1, 1]},
        {"post_transform": "SQUARE"},
    ],
    ids=str,
)
def test_a_malformed_ensemble_is_refused(changes):
    with pytest.raises(onnx_rules.GoalError):
        lowered(stump(**changes))


@pytest.mark.parametrize("opset", [None, 9, 11, 21])
def test_trees_at_any_standard_opset_or_none(opset):
    rng = np.random.default_rng(5)
    trees = forest(rng, "target", weighting(rng, "all", 1), modes=MODES[:4])
    assert_same(ml_model("TreeEnsembleRegressor", opset=opset, n_targets=1, **trees), samples(rng))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("rows", [1, 2, 4])
@pytest.mark.parametrize("op", ["LinearRegressor", "LinearClassifier"])
def test_linear_models(op, rows, transform):
    rng = np.random.default_rng(rows)
    own = (
        {"targets": rows}
        if "Regressor" in op
        else {"classlabels_ints": [3, 1, 8, 6][: max(rows, 2)]}
    )
    before = ml_model(
        op,
        coefficients=(rng.integers(-8, 9, rows * FEATURES) / 32).tolist(),
        intercepts=[0.25, 0.0, 0.5, 0.125][:rows],
        post_transform=transform,
        **own,
    )
    if (op, rows, transform) == ("LinearClassifier", 1, "PROBIT"):  # half the scores are unwritten
        with pytest.raises(onnx_rules.GoalError):
            lowered(before)
    else:
        assert_same(before, rng.integers(-2, 3, (100, FEATURES)).astype("f"))


@pytest.mark.parametrize(
    "before",
    [
        ml_model("Imputer", imputed_value_floats=[1.0], replaced_value_float=np.nan),
        stump(nodes_missing_value_tracks_true=[1, 0, 0]),
    ],
    ids=["Imputer", "tree"],
)
def test_an_input_with_missing_values_is_not_taken_for_finite(before):
    loaded = ir.from_proto(before)
    assert Body(loaded).ranges.of(loaded.graph.inputs[0]).nan


def test_a_goal_drops_an_import_that_nothing_uses():
    before = model("g (float[2] x) => (float[2] y) { y = Neg(x) }", domains=["ai.onnx.ml"])
    assert [entry.domain for entry in onnx_rules.rewrite(before, without=["Abs"]).opset_import] == [
        ""
    ]
    assert onnx_rules.rewrite(before, "simplify").opset_import == before.opset_import


@pytest.mark.parametrize(("transform", "is_finite"), [("LOGISTIC", True), ("PROBIT", False)])
def test_the_range_of_a_model_that_is_not_lowered_yet(transform, is_finite):
    loaded = ir.from_proto(stump(post_transform=transform))
    assert Body(loaded).ranges.of(loaded.graph.outputs[0]).is_finite == is_finite


def test_the_nodes_of_a_lowered_tree_are_planned_one_by_one(tmp_path):
    """So the one node without a way is named, and not the whole ensemble."""
    (tmp_path / "chip.rule").write_text(
        "reject ai.onnx.ml.TreeEnsembleRegressor\nreject v when integral(v)"
    )
    with pytest.raises(onnx_rules.GoalError, match="1 node:\n  Cast at scores/Where"):
        onnx_rules.rewrite(stump(), target=str(tmp_path / "chip.rule"))


def test_a_back_end_is_tried_on_enough_samples_to_reach_several_leaves():
    reference = Reference(Executor(ir.from_proto(stump())))
    feeds = {sample.feed["x"].tobytes() for sample in reference.back_end_samples}
    assert len(feeds) == 16
