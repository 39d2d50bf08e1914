"""Tasks, and the loop that trains them. No Hydra, no matplotlib."""
