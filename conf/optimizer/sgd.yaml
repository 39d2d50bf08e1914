# torch's SGD, with a momentum of 0.9.
defaults:
  - /lrexp/optimizer/sgd@_here_
