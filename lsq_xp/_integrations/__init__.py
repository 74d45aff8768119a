"""The parts of `lsq_xp.sklearn` and `lsq_xp.plot` that need neither scikit-learn nor Matplotlib."""
