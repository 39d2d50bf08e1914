# @package _global_
# How much warm-up does a cosine need, and does it allow a higher peak?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      schedule.warmup: 0,1%,5%,20%
      lr: 3e-3,1e-2,3e-2,1e-1,3e-1
      seed: range(5)
