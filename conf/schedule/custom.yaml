# Any scheduler that takes an optimizer, named by scheduler._target_.
defaults:
  - /lrexp/schedule/custom@_here_
