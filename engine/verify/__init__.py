"""Comparing models on onnxruntime."""
