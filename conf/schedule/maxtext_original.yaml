# MaxText's cosine, before its duplicate peak came in.
defaults:
  - /lrexp/schedule/maxtext_original@_here_
