# Warm-up, then the peak.
defaults:
  - /lrexp/schedule/constant@_here_
