# Warm-up, then half a cosine down to the floor.
defaults:
  - /lrexp/schedule/cosine@_here_
