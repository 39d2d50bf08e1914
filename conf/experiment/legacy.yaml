# @package _global_
# Does a legacy fault cost anything? A true cosine against Diffusion-Planner's old policy and MaxText's revisions.
# It trains on the digits, because Diffusion-Planner's policy needs a run of more than ten epochs.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      schedule: cosine,planner_legacy,maxtext_original,maxtext_duplicate_peak,maxtext
      lr: 1e-3,3e-3,1e-2,3e-2,1e-1
      seed: range(5)
