"""Recorded episodes: reading, sharding and writing them."""
