"""Step -> rate: the formulas, and the checks on their keys. Standard library only."""
