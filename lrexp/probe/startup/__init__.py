"""The folder that lrexp puts on a program's `PYTHONPATH`."""
