"""Inputs to run a model on: read from the user's arrays, or generated."""
