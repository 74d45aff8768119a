"""The fits that models share: linear, principal axes, Procrustes and Levenberg-Marquardt."""
