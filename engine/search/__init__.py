"""Finds what a real back end fails on, and rewrites the model to avoid it. Start at `driver.py`."""
