"""Measured runs in the form that the fitter works on."""
