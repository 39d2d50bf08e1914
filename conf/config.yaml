defaults:
  - lrexp/run
  - schedule: cosine
  - task: digits
  - optimizer: adamw
  - override hydra/help: lrexp
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - _self_

lr: 3e-3
epochs: 30
steps: null
batch_size: 64
seed: 0
device: auto
baselines: auto
dry_run: false
steps_per_epoch: null

hydra:
  job:
    name: lrexp
  # With microseconds, so that two runs started in the same second keep separate folders
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  callbacks:
    sweep_folder:
      _target_: lrexp.app.cli.SweepFolder
