"""A buyer bargains with a supplier over price, payment days and support hours."""
