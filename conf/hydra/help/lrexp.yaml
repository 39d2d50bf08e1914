app_name: lrexp
header: ""
footer: ""
template: |
  Train with a learning-rate schedule, record the rate of every update, and compare it with legacy code.

    python -m lrexp.run schedule=cosine schedule.warmup=10% lr=1e-2
    python -m lrexp.run dry_run=true steps=1e5 'baselines=[maxtext,old/trace.csv]'
    python -m lrexp.run -m schedule=cosine,wsd lr=1e-3,1e-2

  == Options (group=option) ==

  ${lrexp_options:schedule,task,optimizer,experiment}

  == Keys (key=value) ==

  lr=3e-3                     the peak
  epochs=30, steps=660        the length; steps wins when set, and is at most 10,000,000
  batch_size=64, seed=0       an epoch drops its last partial batch
  device=auto                 CUDA, else MPS, else the CPU; or a torch device name
  baselines=auto              a list of schedule options, run folders and logs; [] is none
  dry_run=true                trace, compare and report without training
  steps_per_epoch=500         stands in for your own data, in a dry run
  accumulate=1                batches for each update
  precision=fp32              or bf16, fp16
  clip_norm=1.0               gradient clipping
  checkpoint_every=25%        a duration; so are stop_after and eval_every, all counted from step 0
  resume=FOLDER               go on with a run or a sweep; what is typed now wins
  tensorboard=true            also write event files
  metric=val_loss             what ranks a sweep; metric_mode=min or max, if it is no loss or accuracy

  schedule.warmup=5%          a duration: steps (500), a share of the run (0.05, 5%) or epochs (2ep)
  schedule.start_factor=0.1   the first rate, as a share of the peak
  schedule.min_lr=1e-5        the floor; or schedule.min_lr_ratio=0.1, as a share of the peak
  schedule.decay=20%          the decay's duration
  schedule.staircase=true     one value for each epoch
  schedule.on_resize=smooth   or recompute: what a resumed run does with a new length

  Each option has keys of its own. To see them below, name it: schedule=wsd optimizer=sgd --help

  == This config ==

  $CONFIG
  -m sweeps over values with commas. --config-dir DIR adds your own options. --hydra-help lists other flags.
