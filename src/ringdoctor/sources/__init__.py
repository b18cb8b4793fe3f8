"""Each thing that can be asked of a node, declared once: command, parser and redaction."""
