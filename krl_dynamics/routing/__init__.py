"""Routes on a road graph: Dijkstra's costs plus a learned residual, and GPS trips matched to the graph."""
