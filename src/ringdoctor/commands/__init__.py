"""One module for each subcommand: its options and its steps. Its function `command` runs it."""
