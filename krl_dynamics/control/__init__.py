"""Tasks, planners, regulators and observers."""
