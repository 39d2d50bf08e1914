# From start_lr up to end_lr, to find the rates that train.
defaults:
  - /lrexp/schedule/rangetest@_here_
