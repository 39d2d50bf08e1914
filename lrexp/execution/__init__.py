"""Decides how each job is run, and runs it: reused, stacked, branched from another job, or alone."""
