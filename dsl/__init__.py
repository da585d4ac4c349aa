"""From rule text to checked rules. Knows operators, never a model."""
