"""Aids for rule authors."""
