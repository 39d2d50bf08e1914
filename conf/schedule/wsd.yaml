# Warm-up, the peak, and a decay over the last steps.
defaults:
  - /lrexp/schedule/wsd@_here_
