# Diffusion-Planner's "cosine" that never decays, with its trainer's final step-down.
defaults:
  - /lrexp/schedule/planner_legacy@_here_
