"""Everything that touches a node. It leaves raw evidence, and knows no facts and no rules."""
