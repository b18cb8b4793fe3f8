"""The loop of collecting and judging: what the evidence shows decides what is asked next."""
