"""Tests of rules and of rewritten models, on a runtime."""
