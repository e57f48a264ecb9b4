"""Scikit-learn estimators: a formula in the columns plus a residual."""
