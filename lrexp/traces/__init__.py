"""Traces of the rates that updates used, and how two of them differ. No torch."""
