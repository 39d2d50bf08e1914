# @package _global_
# The project's own model, data and trainer as a task of lrexp's. From the project's folder:
#   python -m lrexp.run --config-dir configs -m task=points schedule=cosine,wsd lr=1e-3,1e-2 metric=val_acc
defaults:
  - /model@task.module: classifier
  - /data@task.datamodule: points
  - /trainer@task.trainer: default
  - _self_

task:
  _target_: lrexp.Task.from_lightning
