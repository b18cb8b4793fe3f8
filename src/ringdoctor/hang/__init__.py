"""Naming the cause of a hang, from a job's ranks, logs and stacks."""
