"""Rollouts on the torch engine and the compiled engine."""
