"""Replay: recorded episodes, played back whatever the action."""
