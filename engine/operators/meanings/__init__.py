"""What each operator computes, as formulas over the elements of its inputs.

Importing this enters the meanings in the operators' records. Only `check --prove` does so.
"""

from . import attention, elementwise, layers, movement, quantization, sequences, totals

__all__ = ["attention", "elementwise", "layers", "movement", "quantization", "sequences", "totals"]
