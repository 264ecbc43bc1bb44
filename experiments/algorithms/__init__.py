"""The table of algorithms, and the RLlib configs that are built from it."""
