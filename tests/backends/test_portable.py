"""Arrays on their way to a child process."""

import subprocess
import sys

IN_A_CYCLE = """
import gc, numpy
from onnx_rules.backends.portable import portable
cycle = [portable(numpy.zeros(10_000))]
cycle.append(cycle)
del cycle
gc.collect()
"""


def test_a_large_array_may_be_collected_in_a_cycle_as_a_failed_run_leaves_it():
    done = subprocess.run([sys.executable, "-c", IN_A_CYCLE], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
