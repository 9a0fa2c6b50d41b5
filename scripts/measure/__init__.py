"""The measurements behind `scripts/bench.py` and `scripts/loadtest.py`.

Whatever is measured runs in a process of its own (`worker`), so that no contender pays for another's heap.
"""
