"""A system and a residual as one vector field."""
