"""Hidden state: all that training may change besides the weights, the buffers and the optimizer's state.

A counter in a loss is hidden state, and so is a dataset's own random generator. It may first affect the loss
at any later step, so no trial run rules it out. `walk.py` finds the `places.py` where it can lie, and
`state.py` tells which have changed, and saves them. `execution/state_check.py` draws the conclusions.
"""
