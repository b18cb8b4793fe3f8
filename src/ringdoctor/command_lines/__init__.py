"""What may be kept of a command line. Secrets have no shape, so this goes by an allow-list."""
