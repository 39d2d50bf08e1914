"""Trains many jobs as one model, a stack, whose weights have a leading dimension with a row for each job.

Whether jobs can be stacked, and how many: `built_tasks`, `stackable`, `sizes`.
The stack: `stack`, with its `weights`, `batches`, `schedules` and `optimizers`.
Its forward and backward pass: `functional` for any model, `linear` for linear classifiers.
Running it: `runner`, for each stack of the `queue`, and through `graphs` on CUDA.
"""
