# Diffusion-Planner's fixed cosine, one value an epoch.
defaults:
  - /lrexp/schedule/planner_cosine@_here_
