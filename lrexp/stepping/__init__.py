"""What the schedulers share: setting an optimizer from a curve, saved state, and the check of pace."""
