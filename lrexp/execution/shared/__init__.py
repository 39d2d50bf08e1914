"""Trains the steps that a sweep's jobs have in common only once.

`plan.py` finds those steps from the jobs' rates. A job leaves a `snapshot.py` where a later job parts from
it, and that job goes on from there: `branch.py`. `fingerprint.py` shows that a snapshot misses no state.
"""
