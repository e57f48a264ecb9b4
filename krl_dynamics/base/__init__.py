"""Errors, formulas, parameters, arrays, and the expression graph that every engine is generated from."""
