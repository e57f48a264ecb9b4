"""The compiled engine: expression graphs as machine code, and the loops that drive them."""
