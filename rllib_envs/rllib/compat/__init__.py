"""Workarounds for Ray, and the imports of its private API."""
