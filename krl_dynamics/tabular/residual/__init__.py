"""What is learned on top of a table's formula, and how much of it is kept."""
