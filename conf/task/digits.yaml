# A 64-64-64-10 ReLU network on the UCI handwritten digits.
defaults:
  - /lrexp/task/digits@_here_
