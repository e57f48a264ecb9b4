"""Measured runs, and the one reader of users' tables."""
