"""Routes: shortest paths plus a residual on the edge costs."""
