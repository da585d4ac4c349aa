"""The calls of the library, and the way from them to a rewritten file."""
