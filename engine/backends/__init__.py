"""What takes and runs a model."""
