"""The parts of the reader of operator lists. `operator_lists.py` puts them together."""
