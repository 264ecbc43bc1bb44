"""Everything that reaches into RLlib.

Checkpoints pickle the config, which names classes and functions here, so a move needs a line in `_moved.py`.
"""
