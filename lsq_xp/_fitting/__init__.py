"""Fit a model to all rows, or to those that agree with it."""
