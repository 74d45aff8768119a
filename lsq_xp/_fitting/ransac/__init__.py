"""Locally optimised RANSAC (Chum, Matas and Kittler, 2003). It knows no geometry."""
