"""Following a job over time, and the command that `watch` starts."""
