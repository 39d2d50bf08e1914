# DeepSpeed's WarmupCosineLR.
defaults:
  - /lrexp/schedule/deepspeed_cosine@_here_
