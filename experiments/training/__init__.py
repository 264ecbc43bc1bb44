"""All that drives Tune."""
