"""Simplifications that no rule can say."""
