"""Turns the attributes of a tree ensemble into the tables that ml_trees.rule looks things up in.

The nodes of all trees are numbered together, the leaves first, and most tables have one entry for
each node. A leaf is its own successor, so all trees can be walked for the same number of levels.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

Array = NDArray[Any]
Attributes = Mapping[str, Any]

# In the order of the numbers that TreeEnsemble gives them.
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
_LEQ, _LT, _EQ, _NEQ, _MEMBER, _LEAF = 0, 1, 4, 5, 6, -1
# For each aggregate, how it combines two weights, and the weight that changes nothing.
_AGGREGATES = {
    "SUM": (np.add, 0.0),
    "AVERAGE": (np.add, 0.0),
    "MIN": (np.minimum, np.inf),
    "MAX": (np.maximum, -np.inf),
}
_MOST_LEVELS = 2048  # this also ends the walk round a cycle


class Walk(NamedTuple):
    """How a sample gets from the roots to the leaves."""

    roots: Array
    depth: int
    features: Array
    #: Each mode with its thresholds. They are NaN, which fails every test, at other modes' nodes.
    tests: list[tuple[str, Array]]
    if_true: Array
    if_false: Array
    if_missing: Array | None  # None if a NaN always goes the way of a failed test


class Leaves(NamedTuple):
    """What the leaves give.

    If each tree serves one target, a table has one number for each leaf, and the roots take turns
    by target. Otherwise it has a row for each leaf, with one number for each target.
    """

    weights: Array
    weighted: Array | None  # 1 where there is a weight; None if each target is sure to get one
    unit: float  # the weights count in multiples of this
    trees: int
    base: Array | None


class Votes(NamedTuple):
    """What decides a classifier's label."""

    classes: list[int]  # those that have a weight anywhere
    is_positive: bool  # no weight is negative
    has_winner: bool  # some class is sure to score above 0
    threshold: float  # for the one score of two classes


class _Node(NamedTuple):
    mode: int
    feature: int = 0
    threshold: float = 0.0
    if_true: int = 0
    if_false: int = 0
    missing_is_true: bool = False


@dataclass
class _Forest:
    """Nodes refer to each other by their place in `nodes`."""

    nodes: list[_Node]
    roots: list[int]
    #: For each weight, the node that gives it, its target and its value.
    weights: list[tuple[int, int, float]]
    base: list[float]


class _Unsupported(Exception):
    """The ensemble is malformed, or what onnxruntime makes of it is an accident."""


def tree_tables(
    attributes: Attributes, dtype: DataType, targets: int, aggregate: str
) -> tuple[Walk, Leaves, Votes] | None:
    """The tables for an input of this type; None for an ensemble that is not supported."""
    real = np.dtype(np.float64 if dtype == DataType.DOUBLE else np.float32)
    is_classifier = "class_ids" in attributes
    try:
        if "tree_roots" in attributes:
            forest = _read_tree_ensemble(attributes)
        else:
            forest = _read_node_lists(attributes, "class" if is_classifier else "target")
        return _tables(forest, real, targets, aggregate, is_classifier)
    except (_Unsupported, LookupError, ValueError):  # ids that name nothing; uneven lists
        return None


def _numbers(attributes: Attributes, name: str) -> list[Any]:
    given = attributes.get(f"{name}_as_tensor", attributes.get(name, []))
    return given if isinstance(given, list) else list(given.ravel().tolist())


def _missing_is_true(attributes: Attributes, count: int) -> list[int]:
    given = _numbers(attributes, "nodes_missing_value_tracks_true")[:count]
    return given + [0] * (count - len(given))


def _read_node_lists(attributes: Attributes, prefix: str) -> _Forest:
    """TreeEnsembleRegressor and TreeEnsembleClassifier name a node by its tree and an id."""
    trees = attributes["nodes_treeids"]
    keys = zip(trees, attributes["nodes_nodeids"], strict=True)
    places = {key: place for place, key in enumerate(keys)}
    names = ("modes", "featureids", "values", "truenodeids", "falsenodeids")
    columns = [_numbers(attributes, f"nodes_{name}") for name in names]
    nodes = [
        _Node(_LEAF)
        if mode == "LEAF"
        else _Node(_MODES.index(mode), feature, value, places[tree, yes], places[tree, no], missing)
        for tree, mode, feature, value, yes, no, missing in zip(
            trees, *columns, _missing_is_true(attributes, len(trees)), strict=True
        )
    ]
    roots = [place for place, tree in enumerate(trees) if place == 0 or tree != trees[place - 1]]
    if len(places) < len(nodes) or len(roots) > len(set(trees)):
        raise _Unsupported
    parts = ("treeids", "nodeids", "ids", "weights")
    given = zip(*(_numbers(attributes, f"{prefix}_{part}") for part in parts), strict=True)
    weights = [(places[tree, node], target, value) for tree, node, target, value in given]
    return _Forest(nodes, roots, weights, _numbers(attributes, "base_values"))


def _read_tree_ensemble(attributes: Attributes) -> _Forest:
    """TreeEnsemble lists its branches and its leaves apart. Here the leaves come second."""
    names = ("modes", "featureids", "splits", "truenodeids", "trueleafs", "falsenodeids")
    columns = [_numbers(attributes, f"nodes_{name}") for name in (*names, "falseleafs")]
    count = len(columns[0])
    leaves = list(
        zip(attributes["leaf_targetids"], _numbers(attributes, "leaf_weights"), strict=True)
    )

    def place(index: int, is_leaf: int) -> int:
        if not 0 <= index < (len(leaves) if is_leaf else count):
            raise _Unsupported
        return count + index if is_leaf else index

    nodes = [
        _Node(mode, feature, split, place(yes, yes_ends), place(no, no_ends), missing)
        for mode, feature, split, yes, yes_ends, no, no_ends, missing in zip(
            *columns, _missing_is_true(attributes, count), strict=True
        )
    ]
    if not all(0 <= node.mode <= _MEMBER for node in nodes):
        raise _Unsupported
    nodes += [_Node(_LEAF)] * len(leaves)
    listed = np.array(_numbers(attributes, "membership_values"))
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)))  # a NaN ends each
    with_sets = [index for index, node in enumerate(nodes) if node.mode == _MEMBER]
    for turn, index in enumerate(with_sets):
        members = sets[turn][~np.isnan(sets[turn])]
        # onnxruntime cuts the feature to an integer, except for a few small members.
        truncates = len(members) > 30 or members.min() < 0 or members.max() > 30
        if truncates and (members % 1).any():
            raise _Unsupported
        nodes[index] = _binary_search(nodes, nodes[index], np.unique(members).tolist(), truncates)
    weights = [(count + index, target, value) for index, (target, value) in enumerate(leaves)]
    return _Forest(nodes, [place(root, False) for root in attributes["tree_roots"]], weights, [])


def _binary_search(nodes: list[_Node], test: _Node, members: list[float], truncates: bool) -> _Node:
    """The first node of a search among sorted members. The others are added to `nodes`.

    A NaN fails every test up to the last one, which sends it where `test` does.
    """
    half = len(members) // 2
    member = members[half]
    # The numbers that are cut to a member lie on its far side from zero.
    below = (_LEQ, member - 1) if truncates and member <= 0 else (_LT, member)
    if half:
        parts = members[:half], members[half:]
        nodes += [_binary_search(nodes, test, part, truncates) for part in parts]
        return _Node(below[0], test.feature, below[1], len(nodes) - 2, len(nodes) - 1)
    if not truncates:
        return test._replace(mode=_EQ, threshold=member)
    within = (_LT, member + 1) if member >= 0 else (_LEQ, member)
    nodes.append(test._replace(mode=within[0], threshold=within[1]))
    return _Node(below[0], test.feature, below[1], test.if_false, len(nodes) - 1)


def _tables(
    forest: _Forest, real: np.dtype[Any], targets: int, aggregate: str, is_classifier: bool
) -> tuple[Walk, Leaves, Votes]:
    nodes = [*forest.nodes, _Node(_LEAF)]  # the last is a tree without weights, for padding
    is_leaf = np.array([node.mode == _LEAF for node in nodes])
    order = np.argsort(~is_leaf, kind="stable")
    number, leaf_count = np.argsort(order), int(is_leaf.sum())
    walk = _walk([nodes[place] for place in order], number, number[forest.roots], real)
    depth, tree_of, leaf_of = _reached_leaves(walk, leaf_count)

    places, all_ids, all_values = map(np.array, zip(*forest.weights, strict=True))
    all_values = _in_type(all_values, real)
    counts = is_leaf[places]  # onnxruntime ignores the weights of branches
    leaves, ids, values = number[places[counts]], all_ids[counts], all_values[counts]
    classes = np.unique(all_ids)
    if not 0 <= classes[0] <= classes[-1] < targets:
        raise _Unsupported
    # For one target, onnxruntime reads one number from each leaf, whatever it has.
    if targets == 1 and (np.bincount(leaves, minlength=leaf_count)[leaf_of] != 1).any():
        raise _Unsupported
    if is_classifier and targets == 2 and len(classes) == 1:  # one score stands for both
        targets, ids = 1, np.zeros_like(ids)

    starts = np.searchsorted(tree_of, np.arange(len(forest.roots)))
    served = _served_targets(leaves, ids, leaf_count, leaf_of, starts)
    cells = (leaves, ids) if served is None else (leaves,)
    shape = (leaf_count, targets) if served is None else (leaf_count,)
    # Classes with equally many equal votes must tie, in whichever order a back end adds.
    distinct = np.unique(values[values != 0])
    is_vote = is_classifier and not forest.base and len(distinct) == 1 and 0 < distinct[0] < np.inf
    unit = distinct[0] if is_vote else real.type(1)
    combine, neutral = _AGGREGATES[aggregate]
    weights = np.full(shape, neutral, real)
    weighted = np.zeros(shape, bool)
    combine.at(weights, cells, values / unit)
    weighted[cells] = True

    is_sure = np.logical_and.reduceat(weighted[leaf_of], starts)  # for each tree
    sure = np.flatnonzero(is_sure.any(0)) if served is None else served[is_sure]
    is_positive = bool((all_values >= 0).all())
    has_gain = weights.reshape(leaf_count, -1).max(1) > 0
    has_winner = is_positive and bool(np.logical_and.reduceat(has_gain[leaf_of], starts).any())
    threshold = 0.5 if is_positive else 0.0
    if is_vote:
        threshold = _threshold_of_votes(unit, len(values))
    roots = walk.roots if served is None else _in_turns(walk.roots, served, targets, number[-1])
    return (
        walk._replace(roots=roots, depth=depth),
        Leaves(
            weights,
            None if np.isin(range(targets), sure).all() else weighted.astype(np.float32),
            float(unit),
            len(forest.roots),
            _in_type(np.array(forest.base), real) if forest.base else None,
        ),
        Votes(classes.tolist(), is_positive, has_winner, threshold),
    )


def _in_type(numbers: Array, real: np.dtype[Any]) -> Array:
    """onnxruntime does not load an ensemble of doubles that is given other inputs."""
    with np.errstate(over="ignore"):
        converted = numbers.astype(real)
    if not np.array_equal(converted, numbers, equal_nan=True):
        raise _Unsupported
    return converted


def _walk(nodes: list[_Node], number: Array, roots: Array, real: np.dtype[Any]) -> Walk:
    """`nodes` are in their new order, and `number` gives the new number for an old place."""
    modes, features, thresholds, yes, no, missing_is_true = map(np.array, zip(*nodes, strict=True))
    if features.min() < 0:
        raise _Unsupported
    is_leaf, own = modes == _LEAF, np.arange(len(nodes))
    yes, no = (np.where(is_leaf, own, number[side]) for side in (yes, no))
    is_swapped = modes == _NEQ
    if_true, if_false = np.where(is_swapped, no, yes), np.where(is_swapped, yes, no)
    if_missing = np.where(missing_is_true, yes, if_false)
    modes, thresholds = np.where(is_swapped, _EQ, modes), _in_type(thresholds, real)
    tests = [
        (_MODES[mode], np.where(is_leaf | (modes == mode), thresholds, real.type(np.nan)))
        for mode in np.unique(modes[~is_leaf]).tolist() or [_LEQ]
    ]
    differs = (if_missing != if_false).any()
    return Walk(roots, 0, features, tests, if_true, if_false, if_missing if differs else None)


def _reached_leaves(walk: Walk, leaf_count: int) -> tuple[int, Array, Array]:
    """The number of levels, and each pair of a tree and a leaf that it reaches, sorted by tree.

    Branches may share a successor, as the tests of one category do in LightGBM's exports.
    """
    count, found = len(walk.features), []
    pairs = np.arange(len(walk.roots)) * count + walk.roots
    for depth in range(_MOST_LEVELS):
        ends = pairs % count < leaf_count
        found.append(pairs[ends])
        if ends.all():
            trees, leaves = np.divmod(np.unique(np.concatenate(found)), count)
            return depth, trees, leaves
        trees, at = np.divmod(pairs[~ends], count)
        pairs = np.unique([trees * count + side[at] for side in (walk.if_true, walk.if_false)])
    raise _Unsupported


def _served_targets(
    leaves: Array, ids: Array, leaf_count: int, leaf_of: Array, starts: Array
) -> Array | None:
    """The one target of each tree, as in gradient boosting; None if some tree has several."""
    lowest, highest = np.full(leaf_count, ids.max()), np.zeros(leaf_count, np.int64)
    np.minimum.at(lowest, leaves, ids)
    np.maximum.at(highest, leaves, ids)
    last: Array = np.maximum.reduceat(highest[leaf_of], starts)
    return None if (np.minimum.reduceat(lowest[leaf_of], starts) < last).any() else last


def _in_turns(roots: Array, served: Array, targets: int, padding: int) -> Array:
    """The roots, ordered so that those at k, k + targets, k + 2 * targets, ... serve target k."""
    order = np.argsort(served, kind="stable")
    columns = served[order]
    rows = np.arange(len(order)) - np.searchsorted(columns, columns)
    grid = np.full((rows.max() + 1, targets), padding, np.int64)
    grid[rows, columns] = roots[order]
    return grid.ravel()


def _threshold_of_votes(unit: np.floating[Any], most: int) -> float:
    """A number that lies between the same counts of votes as 0.5 does for onnxruntime's sum."""
    too_few = int((np.cumsum(np.full(most, unit)) <= 0.5).sum())
    return (too_few + 0.5) * float(unit)
