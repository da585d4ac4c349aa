import subprocess
import sys

PROGRAM = """
import sys
from onnx_rules.cli import cli, process
process.tune()
cli(["m.onnx", "-o", "out.onnx"], standalone_mode=False)
print("sympy.core" in sys.modules)
print("onnxscript" in sys.modules, "onnxruntime" in sys.modules)
import onnx_ir, sympy
size = onnx_ir.SymbolicDim("max(n, 3)") * 2
print(size.evaluate({"n": 5}), isinstance(sympy.Max, type))
"""


def test_simplify_imports_neither_onnxscript_nor_onnxruntime(make):
    make("m.onnx")
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines()[-2:] == ["False False", "10 True"]
    assert done.stdout.splitlines()[-3] == "False", "sympy ran before anything used it"
