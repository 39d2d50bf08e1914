# MaxText's cosine that reaches the peak a step early.
defaults:
  - /lrexp/schedule/maxtext_duplicate_peak@_here_
