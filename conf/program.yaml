# The config of `lrexp run ... -- COMMAND`. config.yaml is that of a task.
defaults:
  # The top-level keys and their defaults: PROGRAM_KEYS in lrexp/config/schemas.py
  - lrexp/program
  - _self_
  - schedule: own
  - experiment: null
  - override hydra/help: lrexp_program
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - override hydra/launcher: lrexp_stack
  - override hydra/sweeper: lrexp_stack

# As in config.yaml
hydra:
  job:
    name: lrexp
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  callbacks:
    start:
      _target_: lrexp.launch.callback.ClaimFolder
