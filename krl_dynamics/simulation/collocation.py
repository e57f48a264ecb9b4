"""Butcher tableaus of Gauss and Radau IIA collocation, computed in 40 digits and then rounded.

With the Lagrange polynomials ℓ of the nodes c, a_ij = ∫ ℓ_j from 0 to c_i, and b_j = ∫ ℓ_j from 0 to 1.
"""

from collections.abc import Sequence
from decimal import Decimal, localcontext
from functools import cache
from math import comb, prod
from typing import Any

import numpy as np

Table = tuple[tuple[float, ...], ...]
Tableau = tuple[Table, tuple[float, ...], tuple[float, ...]]  # a, b and c.
_DIGITS = 40


@cache
def gauss(stages: int) -> Tableau:
    """The symplectic method of order 2·stages."""
    return _tableau(_legendre(stages))


@cache
def radau(stages: int) -> Tableau:
    """The L-stable method of order 2·stages − 1. Its last node is 1, and its last stage is the result."""
    return _tableau([a - b for a, b in zip(_legendre(stages), [*_legendre(stages - 1), 0], strict=True)])


@cache
def gauss_continued(stages: int) -> Table:
    """For each node of the next step, the weights that carry Gauss's polynomial on to it from this step's end."""
    with localcontext(prec=_DIGITS):
        nodes = _roots(_legendre(stages))
        return tuple(_integrals(nodes, Decimal(1), 1 + node) for node in nodes)


def lagrange(nodes: Any, points: Sequence[Any]) -> list[list[Any]]:
    """Each of the nodes' Lagrange polynomials at each point."""
    return [[prod((x - c) / (own - c) for c in nodes if c != own) for own in nodes] for x in points]


def _legendre(degree: int) -> list[int]:
    """The coefficients of Legendre's polynomial on [0, 1], lowest power first."""
    return [(-1) ** (degree + k) * comb(degree, k) * comb(degree + k, k) for k in range(degree + 1)]


def _roots(coefficients: list[int]) -> list[Decimal]:
    roots = [Decimal(root) for root in np.sort(np.roots(coefficients[::-1]).real)]
    slopes = [k * a for k, a in enumerate(coefficients)][1:]
    for _ in range(4):  # Newton's method doubles the digits each time.
        roots = [x - _value(coefficients, x) / _value(slopes, x) for x in roots]
    return roots


def _value(coefficients: Sequence[Any], x: Decimal) -> Decimal:
    total = Decimal(0)
    for a in reversed(coefficients):
        total = total * x + a
    return total


def _integrals(nodes: list[Decimal], start: Decimal, end: Decimal) -> tuple[float, ...]:
    weights = []
    for own in nodes:
        powers = [Decimal(1)]
        for c in (node for node in nodes if node != own):
            pairs = zip([Decimal(0), *powers], [*powers, Decimal(0)], strict=True)
            powers = [(low - c * high) / (own - c) for low, high in pairs]
        primitive = [0, *(a / (k + 1) for k, a in enumerate(powers))]
        weights.append(float(_value(primitive, end) - _value(primitive, start)))
    return tuple(weights)


def _tableau(coefficients: list[int]) -> Tableau:
    with localcontext(prec=_DIGITS):
        nodes, zero = _roots(coefficients), Decimal(0)
        a = tuple(_integrals(nodes, zero, node) for node in nodes)
        return a, _integrals(nodes, zero, Decimal(1)), tuple(map(float, nodes))
