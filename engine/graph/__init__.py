"""Reading and editing a graph safely."""
