"""Standard errors, identifiability and prediction intervals."""
