"""One module per subcommand: what it collects, in which order."""
