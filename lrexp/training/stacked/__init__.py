"""Trains many jobs as one model, whose weights have a leading dimension with a row for each job."""
