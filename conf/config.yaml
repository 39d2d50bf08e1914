defaults:
  # The top-level keys (lr, epochs, ...) and their defaults: RunConfig in lrexp/training/config.py.
  # --help lists them.
  - lrexp/run
  - lrexp/run_defaults
  # Before the groups, so that a task or an experiment overrides any key that is set in this file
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

hydra:
  job:
    name: lrexp
  # With microseconds, so that two runs started in the same second keep separate folders
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  callbacks:
    # Locks the folder before Hydra writes to it
    start:
      _target_: lrexp.launch.callback.ClaimFolder
