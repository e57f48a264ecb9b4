"""Model selection: the candidates, their cross-validation, and averaging."""
