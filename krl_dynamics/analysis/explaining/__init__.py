"""Writing a learned residual out as a few named terms."""
