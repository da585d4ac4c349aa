"""Runs models on onnxruntime and compares their outputs."""
