"""Public data sets, each split as its benchmark prescribes. None of the data is kept in this repository."""
