"""The evidence: the paper's tables and figures, public benchmarks and speed. Run `python -m experiments --help`."""
