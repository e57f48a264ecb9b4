"""Tasks, episodes, controllers, observers, and learning to control from a little data."""
