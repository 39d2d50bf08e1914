_target_: lightning.Trainer
default_root_dir: ${hydra:runtime.output_dir}
accelerator: cpu
max_epochs: 5
accumulate_grad_batches: 2
log_every_n_steps: 1
callbacks:
  - _target_: lightning.pytorch.callbacks.LearningRateMonitor
    logging_interval: step
