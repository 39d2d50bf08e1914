"""Ranks a sweep, from the files of its jobs, and searches for the peak. It needs no torch.

- `sweep.py` reads the jobs, and `metric.py` scores one. `logged/` makes jobs of other trainers' logs.
- `settings.py` groups the jobs that differ only in their seed.
- `ranking.py` orders those settings, and tests which are within seed noise of the best.
- `caveats.py` and `no_learning.py` find what makes the comparison unfair or empty.
- `verdict.py` puts these together into `verdict.json`, and `summary.py` writes `summary.csv`.
- `rounds.py` runs `lr=auto`, `search.py` chooses a family's next jobs, and `more_trials.py` advises on more.
"""
