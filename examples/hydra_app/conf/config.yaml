defaults:
  - schedule: cosine
  - _self_

lr: 1e-2
seed: 0
epochs: 5
batch_size: 32

schedule:
  warmup: 1ep
