"""Testing rules against the runtime."""
