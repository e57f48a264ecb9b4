"""Fitting models to measured trajectories, and predicting with them."""
