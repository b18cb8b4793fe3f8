"""Ways to get a shell on a node."""
