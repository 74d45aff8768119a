"""Maps from one set of points to another."""
