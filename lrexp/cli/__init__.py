"""The commands of `lrexp`, a module for each."""

COMMANDS = ("run", "watch", "check", "diff", "translate", "report")
