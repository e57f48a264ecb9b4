"""Gymnasium environments from krl_dynamics models."""
