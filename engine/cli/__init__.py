"""The rewrite command."""
