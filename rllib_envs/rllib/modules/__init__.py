"""RLModules, and acting with them."""
