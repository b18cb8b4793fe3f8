"""Which machines take part, and in which order."""
