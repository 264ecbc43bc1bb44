"""Alternating offers over several issues, as the ANAC competitions play them."""
