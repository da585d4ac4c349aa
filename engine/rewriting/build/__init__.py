"""Evaluating guards and building replacements."""
