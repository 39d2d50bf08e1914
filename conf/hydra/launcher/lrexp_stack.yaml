# Trains the jobs that it can as one stacked model, and the others one by one.
_target_: hydra_plugins.lrexp_stack.StackLauncher
