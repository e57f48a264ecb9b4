"""The graph's derivatives, against SymPy and at the points where a careless rule gives NaN."""

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given
from hypothesis import strategies as st

from krl_dynamics.base.formula import parse_formula
from krl_dynamics.base.graph import Program, evaluate, gradient, jacobian, ordered, variable
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.dynamics import torch_backend

X, Y = variable("x"), variable("y")


def node(text, floored=()):
    return evaluate(parse_formula(text), {"x": X, "y": Y}, floored)


def with_slopes(text, x, y, floored=()):
    """The value, the gradient, and the Hessian's four entries."""
    output = node(text, floored)
    slopes = gradient(output, [X, Y])
    return Program([X, Y], [output, *slopes, *(entry for row in jacobian(slopes, [X, Y]) for entry in row)])(x, y)


SMOOTH = [
    f"{name}(x*y)"
    for name in ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "exp", "log", "sqrt"]
]
SMOOTH += ["atan2(x, -y)", "x**y", "2**x/y", "x**-2.5 + y**7 + (x*y)**0.3", "(1 + x*y)**100", "x/(y - x)"]


@pytest.mark.parametrize("text", SMOOTH)
def test_first_and_second_derivatives_match_sympy(text):
    x, y = sympy.symbols("x y")
    exact = sympy.sympify(text)
    orders = [exact, *(exact.diff(*by) for by in ([x], [y], [x, x], [x, y], [y, x], [y, y]))]
    expected = [float(item.evalf(30, subs={x: 0.6, y: 0.9})) for item in orders]
    np.testing.assert_allclose(with_slopes(text, 0.6, 0.9), expected, rtol=1e-12, atol=1e-15)


PIECEWISE = ["abs({})", "max({}, y)", "clip({}, -0.4, x)", "wrap(9*{})", "hypot({}, y)", "where(x > y, {}, y)"]
PIECEWISE += ["mod({}, 0.61*x)", "sin({})", "({})*x", "({})/(2 + y)", "({}) - y", "log2(2 + tanh({}))", "ceil({}) + x"]


@given(st.lists(st.sampled_from(PIECEWISE), min_size=1, max_size=6))
def test_random_compositions_match_finite_differences(layers):
    text = "(0.83*x + 0.21*y)"
    for layer in layers:
        text = layer.format(text)
    x, y, h = 0.7315, -0.2943, 1e-7
    values = with_slopes(text, np.array([x, x + h, x - h, x, x]), np.array([y, y, y, y + h, y - h]))
    differences = (values[[1, 3], 0] - values[[2, 4], 0]) / (2 * h)
    np.testing.assert_allclose(values[0, 1:3], differences, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("text", "x", "y", "expected"),
    [
        ("x**y", 0, 1.5, [0, 0, 0]),
        ("x**y", 0, 1, [0, 1, 0]),
        ("x**y", 0, 0, [1, 0, 0]),
        ("x**1.5 + x**2.5 + y", 0, 1, [1, 0, 1]),
        ("abs(x)**1.5*sign(x)", 0, 0, [0, 0, 0]),
        ("abs(x)**y*sign(x)", 0, 0.5, [0, 0, 0]),
        ("x*hypot(x, y) + y*sqrt(x*x + y*y)", 0, 0, [0, 0, 0]),
        ("atan2(y, x)", 0, 0, [0, 0, 0]),
        ("where(x > 0, y*x*log(x), y)", 0, 2, [2, 0, 1]),
        ("where(x < 0, x, sqrt(x*y))", -1, 2, [-1, 1, 0]),
        ("where(x, sin(x)/x, 1)*y", 0, 2, [2, 0, 1]),
        ("where(y > 0, where(x > 0, log(x), 3*x), log(-y) + asin(x))", -2, 1, [-6, 3, 0]),
        ("1/(1 + exp(-x/y))", -1, 1e-3, [0, 0, 0]),
        ("1/cosh(x)**2 + y", 800, 0, [0, 0, 1]),
        ("max(sqrt(x), y)", 0, 1, [1, 0, 1]),
    ],
)
def test_slopes_are_numbers_at_awkward_points_in_the_graph_and_in_autograd(text, x, y, expected):
    found = with_slopes(text, x, y)
    np.testing.assert_allclose(found[:3], expected, atol=1e-300)
    assert np.isfinite(found).all()
    point = torch.tensor([x, y], dtype=torch.float64, requires_grad=True)
    value = torch_backend.run(Program([X, Y], [node(text)]), [point[:0], point], None)
    np.testing.assert_allclose(torch.autograd.grad(value, point)[0], expected[1:], atol=1e-300)


def test_a_guard_leaves_the_curvature_at_rest_intact():
    assert with_slopes("where(y > 0, x*x/y, 0) + abs(x)**2", 0, 2)[3] == 3


def test_only_the_roots_of_chosen_variables_are_floored():
    assert with_slopes("sqrt(x) + x**0.3 + (2*x)**y", -1e-9, 0.5, floored=[X]).tolist() == [0] * 7
    assert with_slopes("x**y", -3, 2, floored=[X])[:2].tolist() == [9, -6]
    assert np.isnan(with_slopes("x + sqrt(y)", 1, -1e-9, floored=[X])[0])
    assert np.isnan(with_slopes("sqrt(x)", np.nan, 0, floored=[X])[0])


def test_equal_expressions_are_one_node_and_constants_fold():
    assert node("sin(x + y)*1 + 0*y") is node("sin(x + y)")
    assert substitute([node("x*y + sin(x)")], {X: 0})[0].equals(0)
    assert substitute([node("x - y")], {X: Y, Y: X})[0] is node("y - x")


def test_a_very_deep_graph_needs_no_recursion():
    deep = X
    for _ in range(5_000):
        deep = deep * Y + 1
    assert len(ordered([deep])) == 10_003
    assert Program([X, Y], gradient(deep, [X]))(0.0, 1.0)[0] == 1
