"""The user's own files as evidence."""
