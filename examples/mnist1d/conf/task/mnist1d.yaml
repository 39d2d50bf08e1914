# @package _global_
task:
  _target_: mnist1d_task.build
  channels: 25

batch_size: 100
epochs: 60
lr: 3e-2
