defaults:
  - lrexp/run
  # First, so that a task or an experiment can set these keys too
  - _self_
  - schedule: cosine
  - task: digits
  - optimizer: adamw
  - experiment: null
  - override hydra/help: lrexp
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - override hydra/launcher: lrexp_stack
  - override hydra/sweeper: lrexp_stack

lr: 3e-3
epochs: 30
steps: null
batch_size: 64
seed: 0
device: auto
baselines: auto
dry_run: false
steps_per_epoch: null

accumulate: 1
precision: fp32
clip_norm: null

checkpoint_every: 25%
stop_after: null
resume: null

eval_every: null
tensorboard: false
metric: val_loss
metric_mode: auto

hydra:
  job:
    name: lrexp
  # With microseconds, so that two runs started in the same second keep separate folders
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  callbacks:
    start:
      _target_: lrexp.app.start.Start
