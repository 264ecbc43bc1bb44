"""Everything that reaches into RLlib, and the only user of Ray's private API.

Checkpoints pickle the config, which names classes and functions here: moving one breaks stored runs.
"""
