"""Finding where a rule's pattern occurs."""
