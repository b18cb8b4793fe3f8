"""Everything that touches a machine. It leaves raw evidence and judges nothing."""
