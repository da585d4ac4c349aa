"""The stages that one model goes through. Start at `stages.py`."""
