# DeepSpeed's LRRangeTest.
defaults:
  - /lrexp/schedule/deepspeed_rangetest@_here_
