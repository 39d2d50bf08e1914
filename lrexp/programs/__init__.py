"""Starts a user's program, and reads what its probe wrote."""
