"""A model as a Functional Mock-up Unit of FMI 2.0."""
