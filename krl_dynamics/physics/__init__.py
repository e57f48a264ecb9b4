"""Systems as data, and the built-in catalogue."""
