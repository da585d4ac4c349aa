"""Types, shapes and constants of values."""
