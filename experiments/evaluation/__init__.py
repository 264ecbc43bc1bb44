"""Policies, the episodes that they play, and statistics."""
