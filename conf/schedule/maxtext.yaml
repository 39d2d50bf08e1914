# MaxText's cosine, after its duplicate peak was fixed.
defaults:
  - /lrexp/schedule/maxtext@_here_
