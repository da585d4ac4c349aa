import itertools
import math
import random
from collections import defaultdict

import pytest

from onnx_rules.goals.retyping.borders import _NEW, _OLD, _Network


def network_of(edges):
    network = _Network()
    for (start, end), room in edges.items():
        network.connect(start, end, room)
    return network


def test_the_cut_is_the_smallest_side_of_a_minimum_one():
    rng, inner = random.Random(0), range(6)
    pairs = [*itertools.permutations(inner, 2), *((n, _NEW) for n in inner)]
    sides = [{_OLD, *side} for count in range(7) for side in itertools.combinations(inner, count)]
    for _ in range(100):
        edges = {pair: rng.choice([1, 3, 9, math.inf]) for pair in rng.sample(pairs, 14)}
        edges |= {(_OLD, n): rng.choice([1, 9]) for n in rng.sample(inner, 3)}
        costs = [sum(r for (a, b), r in edges.items() if a in s and b not in s) for s in sides]
        assert set(network_of(edges).source_side()) == sides[costs.index(min(costs))]


def chain(count):
    return {(_OLD, 0): 9} | {
        e: r for n in range(count) for e, r in [((n, n + 1), 9), ((n, _NEW), 3)]
    }


def funnel(count):
    edges = {edge: 9 for n in range(count) for edge in [(_OLD, n), (n, "wide")]}
    return edges | {("wide", _NEW): math.inf}


@pytest.mark.parametrize("shape", [chain, funnel])
def test_the_work_grows_in_step_with_the_network(shape):
    class Counting(defaultdict):
        reads = 0

        def __getitem__(self, key):
            self.reads += 1
            return super().__getitem__(key)

    network = network_of(shape(500))
    network._room = Counting(dict, network._room)
    network.source_side()
    assert network._room.reads < 30 * 500
