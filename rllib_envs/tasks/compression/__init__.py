"""Compress a text as far as a budget allows, with real compressors."""
