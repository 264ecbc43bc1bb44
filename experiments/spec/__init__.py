"""A file or a preset becomes a checked `Experiment`."""
