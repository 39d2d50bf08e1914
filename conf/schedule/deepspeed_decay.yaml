# DeepSpeed's WarmupDecayLR.
defaults:
  - /lrexp/schedule/deepspeed_decay@_here_
