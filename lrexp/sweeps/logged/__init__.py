"""Makes a `Sweep` of runs that lrexp did not train, from their logs.

- `finding.py` finds the runs among the paths that were named, and `overrides.py` reads their Hydra overrides.
- `metrics.py` tells from a column's name what it measures, and gives a run's final scores.
- `rates.py` groups the runs that have the same rates, and finds those that stopped early.
- `arguments.py` sorts what the runs state, and `keys.py` gives each run its setting and its seed.
- `joining.py` puts these together.
"""
