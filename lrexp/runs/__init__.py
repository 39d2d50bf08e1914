"""A run's files: their formats, and writes that never leave half a file. No torch."""
