"""Models that predict y from x."""
