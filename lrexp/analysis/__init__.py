"""Analysis of learning-rate traces. It needs NumPy and SciPy, and no torch.

- `check.py` checks one log. `false_start.py` and `precisions.py` clean its rates, `fitting/` finds its
  schedule, and `progress.py` how far its run got. Then `rules.py`, the files named `*_rules.py` and
  `expectations.py` judge it.
- `compare.py` compares two traces, and `causes.py` and `decay_shapes.py` explain a difference.
- `landmarks.py` locates the peak and the floor for both.
- `range_test.py` suggests a peak from the losses of a range test.
"""
