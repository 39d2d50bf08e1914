"""The Hydra config of `python -m lrexp.run`."""
