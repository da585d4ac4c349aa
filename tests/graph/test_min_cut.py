import itertools
import math
import random
from collections import defaultdict

import pytest

from onnx_rules.graph.min_cut import SINK, SOURCE, FlowNetwork


def network_of(edges):
    network = FlowNetwork()
    for (start, end), room in edges.items():
        network.add(start, end, room)
    return network


def test_the_cut_is_the_smallest_side_of_a_minimum_one():
    rng, inner = random.Random(0), range(6)
    pairs = [*itertools.permutations(inner, 2), *((n, SINK) for n in inner)]
    sides = [{SOURCE, *side} for count in range(7) for side in itertools.combinations(inner, count)]
    for _ in range(100):
        edges = {pair: rng.choice([1, 3, 9, math.inf]) for pair in rng.sample(pairs, 14)}
        edges |= {(SOURCE, n): rng.choice([1, 9]) for n in rng.sample(inner, 3)}
        costs = [sum(r for (a, b), r in edges.items() if a in s and b not in s) for s in sides]
        assert set(network_of(edges).source_side()) == sides[costs.index(min(costs))]


def chain(count):
    return {(SOURCE, 0): 9} | {
        e: r for n in range(count) for e, r in [((n, n + 1), 9), ((n, SINK), 3)]
    }


def funnel(count):
    edges = {edge: 9 for n in range(count) for edge in [(SOURCE, n), (n, "wide")]}
    return edges | {("wide", SINK): math.inf}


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
