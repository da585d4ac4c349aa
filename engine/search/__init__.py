"""Asks a real back end what it fails on, and finds other spellings. Start at `search.py`."""
