"""The targets, seeds and mutations behind `scripts/fuzz.py`."""
