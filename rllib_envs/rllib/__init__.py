"""Everything that reaches into RLlib."""
