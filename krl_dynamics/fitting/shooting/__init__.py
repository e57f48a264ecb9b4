"""Estimating one model: the objective, its derivatives, initial guesses and horizon continuation."""
