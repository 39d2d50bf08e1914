"""The subcommands of `python -m lrexp`. Each module has `add_arguments(parser)` and `run(arguments)`."""
