"""What a model does with energy, and what its residual means."""
