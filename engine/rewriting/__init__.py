"""Matching, building and splicing, to a fixed point."""
