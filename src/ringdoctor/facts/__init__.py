"""Parsed evidence, joined across tools and nodes."""
