"""Operators computed on NumPy arrays."""
