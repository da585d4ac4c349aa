"""Rewrite random graphs and compare each result with its original on onnxruntime.

`python benchmarks/differential.py [--first SEED] [--count N]` exits with 1 if it finds a fault.
`--focus STEP` aims all graphs at one construct, and `--show SEED` prints a graph.
`--extremes` tests `--int32`, `--float16` and the named targets on extreme inputs.
`--shape` tests that flag instead, on networks that are built at two sizes. The generators
are those of the tests, in `tests/fuzzing`.
"""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import onnx
from fuzzing import extremes, two_sizes
from fuzzing.aimed import AIMED_STEPS, AimedMaker
from fuzzing.judging import Verdict, outcomes


def isolated(function, seeds):
    """Each seed with its result, or with None if it killed the process."""
    seeds = list(seeds)[::-1]
    while seeds:
        with ProcessPoolExecutor(1) as pool:
            try:
                while seeds:
                    seed = seeds.pop()
                    yield seed, pool.submit(function, seed).result()
            except BrokenProcessPool:
                yield seed, None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--show", type=int, metavar="SEED")
    parser.add_argument("--focus", choices=sorted({step.__name__ for step in AIMED_STEPS}))
    parser.add_argument("--shape", action="store_true")
    parser.add_argument("--extremes", action="store_true")
    arguments = parser.parse_args()
    if arguments.show is not None:
        print(onnx.printer.to_text(AimedMaker(arguments.show, arguments.focus).model()))
        return False
    tally, faults = Counter(), 0
    seeds = range(arguments.first, arguments.first + arguments.count)
    judge = two_sizes.outcomes if arguments.shape else partial(outcomes, focus=arguments.focus)
    judge = extremes.outcomes if arguments.extremes else judge
    for seed, found in isolated(judge, seeds):
        if found is None:
            print(f"seed {seed}: the process died", flush=True)
            faults += 1
        for _, job, verdict, detail in found or ():
            tally[verdict] += 1
            faults += verdict.is_fault
            if verdict.is_fault or verdict is Verdict.ANNOUNCED:
                print(
                    f"seed {seed} {job}: {verdict.value} {' '.join(detail.split())[:200]}",
                    flush=True,
                )
    for verdict in Verdict:
        print(f"{tally[verdict]:7,}  {verdict.value}")
    print(f"{faults} faults in {tally.total():,} rewrites")
    return faults > 0


if __name__ == "__main__":
    sys.exit(main())
