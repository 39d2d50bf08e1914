# DeepSpeed's OneCycle.
defaults:
  - /lrexp/schedule/deepspeed_onecycle@_here_
