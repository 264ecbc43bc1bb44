"""Sourcing: one buyer, and several suppliers who bid for its order."""
