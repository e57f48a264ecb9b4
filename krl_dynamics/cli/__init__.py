"""The krl command."""
