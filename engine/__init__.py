"""Rewrite rules for ONNX graphs that read like formulas."""
