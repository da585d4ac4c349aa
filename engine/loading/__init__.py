"""Turns the names of packs, rule files and targets into loaded rules."""
