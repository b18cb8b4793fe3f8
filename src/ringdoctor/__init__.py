"""Checks MLX clusters and names the cause and the culprit of a hang."""

__version__ = "0.1.0"
