defaults:
  - scheduler: cosine
  - _self_

_target_: src.model.RegressionModule

optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
  lr: 1e-2

scheduler:
  _partial_: true
  warmup: 10%
