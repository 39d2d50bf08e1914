"""Decides how each job is run, and runs it: reused, stacked, branched from another job, or alone.

`plan.py` decides, and `run.py` carries the plan out. `job.py` is what all kinds of job have in common.
"""
