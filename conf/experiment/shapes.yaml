# @package _global_
# Which shape is best, each at its own best peak?
defaults:
  - override /task: text

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      schedule: constant,cosine,linear,wsd,onecycle
      lr: 3e-3,1e-2,3e-2,1e-1
      seed: range(3)
