"""The stored format: reading and writing a run folder."""
