"""SymPy expressions as formulas, against SymPy's own evaluation."""

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from sympy.physics.mechanics import dynamicsymbols

import krl_dynamics as krl
from krl_dynamics.base.formula import parse_formula
from krl_dynamics.base.graph import constant, evaluate
from krl_dynamics.base.symbolic import as_text

a, b = sympy.symbols("a b")
POINT = {a: 0.7, b: -1.3}


def check(expression):
    node = evaluate(
        parse_formula(str(as_text(expression))), {key.name: constant(value) for key, value in POINT.items()}
    )
    assert node.value == pytest.approx(float(expression.doit().subs(POINT)), rel=1e-11, abs=1e-11)


def grown(parts):
    pairs = st.tuples(parts, parts)
    return st.one_of(
        pairs.map(lambda pair: pair[0] + pair[1]),
        pairs.map(lambda pair: pair[0] - pair[1]),
        pairs.map(lambda pair: pair[0] * pair[1]),
        pairs.map(lambda pair: pair[0] / (1 + pair[1] ** 2)),
        pairs.map(lambda pair: (2 + sympy.sin(pair[0])) ** sympy.cos(pair[1])),
        parts.map(lambda part: -(part**2)),
    )


@given(st.recursive(st.sampled_from([a, b, sympy.Rational(-2, 3), sympy.Float(0.1), sympy.pi]), grown, max_leaves=7))
def test_arithmetic_keeps_its_value(expression):
    check(expression)


@pytest.mark.parametrize(
    "text",
    [
        "E*a**(-1/2) - a**(-b) + (-2)**3*a**(2/3) - (a + b)/3",
        "Abs(b)*Max(a, b, 0) + Min(a, b) + ceiling(b) + Mod(b, 3) + sign(b)",
        "Piecewise((a + 1, (a > 0) & (b >= 0)), (2*b, (a > 1) | (b < 0)), (0, True))**2",
        "3*Piecewise((a, a > 1), (a - b, True)) - Heaviside(a + b) + Heaviside(a - 0.7)",
        "sec(a)**2 - cot(b) + atanh(a) + acosh(1 + a)*log(a, 10) + atan2(a, b)",
        "Derivative(a**3 + b*a, a)*2",
    ],
)
def test_functions_keep_their_value(text):
    check(sympy.sympify(text))


def test_a_system_from_sympy_is_the_one_from_text():
    q, u = dynamicsymbols("q u")
    m, g, length = sympy.symbols("m g l", positive=True)
    system = krl.System(
        coordinates=sympy.Matrix([q]),
        inputs=[u],
        lagrangian=m * (length * q.diff()) ** 2 / 2 + m * g * length * sympy.cos(q),
        forces={q: u - q.diff() / 10},
        outputs={"pull": q.diff(sympy.Symbol("t"), 2)},
        parameters={m: sympy.Rational(3, 2), g: 9.81, length: {"value": sympy.sqrt(2), "unit": "m"}},
    )
    assert system.forces.keys() == {"q"} and system.to_dict()["outputs"] == {"pull": "q_ddot"}
    rate = krl.Model(system)(0, [0.4, 0.6], [2.0])
    np.testing.assert_allclose(rate, [0.2, 2 - 0.02 - 1.5 * 9.81 * 2**0.5 * np.sin(0.4)])
    assert krl.System(**system.to_dict()) == system


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (sympy.besselj(0, a), "cannot hold SymPy's besselj"),
        (sympy.I * a, "cannot hold SymPy's ImaginaryUnit"),
        (sympy.oo * a, "cannot hold SymPy's Infinity"),
        (sympy.Symbol("a + 1"), "cannot be a name"),
        (sympy.Piecewise((a, a > 0)), "no value where its conditions fail"),
        (dynamicsymbols("q", 3), "up to the second"),
    ],
)
def test_what_a_formula_cannot_hold_is_named(expression, message):
    with pytest.raises(krl.KRLError, match=message):
        as_text(expression)
