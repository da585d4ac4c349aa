"""Tests rules against the runtime, on models made from their own patterns. Start at checker.py."""
