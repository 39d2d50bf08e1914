# @package _global_
# Which shape is best, each at its own best peak?
defaults:
  - override /task: text

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      schedule: constant,cosine,linear,wsd,onecycle
      lr: 5e-3,1e-2,2e-2
      seed: range(3)
