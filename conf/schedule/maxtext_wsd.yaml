# MaxText's warm-up, stable, decay.
defaults:
  - /lrexp/schedule/maxtext_wsd@_here_
