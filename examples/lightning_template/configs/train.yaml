defaults:
  - _self_
  - data: points
  - model: regression
  - trainer: default

seed: 0
