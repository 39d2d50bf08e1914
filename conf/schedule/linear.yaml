# Warm-up, then a straight line down to the floor.
defaults:
  - /lrexp/schedule/linear@_here_
