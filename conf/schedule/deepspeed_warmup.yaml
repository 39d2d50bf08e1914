# DeepSpeed's WarmupLR.
defaults:
  - /lrexp/schedule/deepspeed_warmup@_here_
