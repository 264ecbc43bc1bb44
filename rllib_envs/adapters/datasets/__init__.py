"""Recorded episodes: reading, replaying and writing them."""
