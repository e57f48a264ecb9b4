"""The expression graph. Equations are written once on its nodes; every engine and exporter is generated from it."""

from krl_dynamics.base.graph.derivatives import gradient, jacobian
from krl_dynamics.base.graph.formulas import evaluate
from krl_dynamics.base.graph.node import Node, Weight, apply, constant, depends_on, ordered, variable, variables
from krl_dynamics.base.graph.program import Program

__all__ = [
    "Node",
    "Program",
    "Weight",
    "apply",
    "constant",
    "depends_on",
    "evaluate",
    "gradient",
    "jacobian",
    "ordered",
    "variable",
    "variables",
]
