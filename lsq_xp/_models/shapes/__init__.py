"""Shapes that points lie on."""
