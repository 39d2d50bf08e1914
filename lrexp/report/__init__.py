"""Plots and pages, from a run's files alone. No torch."""
