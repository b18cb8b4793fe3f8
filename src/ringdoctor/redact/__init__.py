"""Evidence that is safe to share, and that still leads to the same findings."""

from ringdoctor.redact.redactor import redact

__all__ = ["redact"]
