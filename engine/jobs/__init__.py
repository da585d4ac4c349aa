"""The library's calls: for a model in memory, and for batches of files."""
