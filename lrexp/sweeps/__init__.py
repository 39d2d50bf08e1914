"""A sweep's summary, from the files of its jobs. No torch."""
