"""Changes a model's inputs and outputs. This comes before any rule, and so before any observer."""
