"""What the schedulers share: setting an optimizer from a curve, saved state, and checks of the loop."""
