"""Trains the steps that a sweep's jobs have in common only once.

The planner finds those steps. In a `family.py`, a job leaves a `snapshot.py` where a later job parts from it,
and that job goes on from there: `branch.py`.
"""
