"""Compiled stepping, one row at a time: the steppers, and the one driver for holds, switches, events and outputs."""
