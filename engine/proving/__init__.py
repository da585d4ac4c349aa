"""Proves rules, for `rewrite check --prove`. Start at `prover.py`."""
