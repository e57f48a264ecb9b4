"""Named parts, functions with arguments and lookup tables."""

import math
import pickle
import re
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RegularGridInterpolator

import krl_dynamics as krl
from krl_dynamics.base.graph import gradient

OCV = {"at": [0, 0.1, 0.5, 1], "values": [3, 3.5, 3.7, 4.2]}


def model_of(rate, **functions):
    return krl.Model(krl.System(rates={"x": rate, "y": "0"}, functions=functions, parameters={"k": 3}))


def value_and_slope(model, x, y=0.0):
    equations = model.equations
    nodes = [equations.rates[0], *gradient(equations.rates[0], equations.x[:1])]
    return equations.program(nodes)(0, x, y, 3).T


def test_a_system_with_functions_is_the_one_written_out():
    fields = {"coordinates": ["x", "y"], "parameters": {"k": 3, "c": 0.2}}
    functions = {"r": "hypot(x, y)", "spring(x)": "k*x^2/2", "speed": "hypot(x_dot, y_dot)", "drag(v)": "-c*speed*v"}
    short = krl.System(
        lagrangian="(x_dot^2 + y_dot^2)/2 - spring(r - 1)", forces={"x": "drag(x_dot)"}, functions=functions, **fields
    )
    long = krl.System(
        lagrangian="(x_dot^2 + y_dot^2)/2 - k*(hypot(x, y) - 1)^2/2",
        forces={"x": "-c*hypot(x_dot, y_dot)*x_dot"},
        **fields,
    )
    x = [3, 4, 0.6, 0.8]
    assert krl.Model(short)(0, x).tolist() == krl.Model(long)(0, x).tolist()
    assert krl.Model(short).observe("r + speed + spring(2)", x) == 12


def test_an_argument_is_not_seen_by_the_functions_that_its_function_calls():
    assert model_of("f(10)", **{"f(y)": "y + g(1)", "g(a)": "a*y"})(0, [0, 2])[0] == 12


def test_a_function_in_a_branch_that_is_not_taken_leaves_the_slope_finite():
    model = model_of("where(x > 0, entropy, 2*x)", entropy="x*log(x)")
    assert value_and_slope(model, np.array([-1.0, 0, 1])).tolist() == [[-2, 0, 0], [2, 2, 1]]


def test_a_table_matches_numpy_and_has_one_slope_at_each_point():
    model, x = model_of("ocv(x)", **{"ocv(s)": OCV}), np.linspace(-1, 2, 301)
    np.testing.assert_allclose(value_and_slope(model, x)[0], np.interp(x, OCV["at"], OCV["values"]), rtol=1e-15)
    np.testing.assert_allclose(value_and_slope(model, np.array([-1, 0, 0.1, 0.5, 1, 2]))[1], [0, 5, 0.5, 1, 1, 0])


def test_a_table_of_two_arguments_matches_scipy():
    rng = np.random.default_rng(0)
    at, values, points = [[0, 1, 3], [-1, 0, 0.5, 2]], rng.normal(size=(3, 4)), rng.uniform([0, -1], [3, 2], (50, 2))
    model = model_of("chart(x, y)", **{"chart(a, b)": {"at": at, "values": values}})
    np.testing.assert_allclose(model(0, points)[:, 0], RegularGridInterpolator(at, values)(points), atol=1e-14)


def test_a_tables_values_may_be_parameters():
    model = model_of("f(x)", **{"f(s)": {"at": [0, 2], "values": [1, "k"]}})
    assert model(0, [1, 0], parameters={"k": 7})[0] == 4


def test_erf_and_its_slope_are_right_to_round_off():
    x = np.r_[np.linspace(-8, 8, 4001), 1e300]
    value, slope = value_and_slope(model_of("erf(x)"), x)
    np.testing.assert_allclose(value, np.vectorize(math.erf)(x), rtol=2e-14)
    np.testing.assert_allclose(slope[:-1], 2 / math.sqrt(math.pi) * np.exp(-(x[:-1] ** 2)), atol=1e-12)


def test_functions_survive_toml_and_pickle():
    system = model_of("ocv(r)", r="hypot(x, y)", **{"ocv(s)": OCV, "f(a)": {"formula": "k*a", "learn": True}}).system
    assert krl.System(**tomllib.loads(system.to_toml())) == system == pickle.loads(pickle.dumps(system))


DOUBLING = {"f0(a)": "sin(a)", **{f"f{i + 1}(a)": f"f{i}(a + {i + 1}) + f{i}(a*{i + 2})" for i in range(30)}}
DEEP = {"f0": "x", **{f"f{i + 1}": f"sin(f{i})" for i in range(2000)}}


@pytest.mark.parametrize(
    ("rate", "functions", "message"),
    [
        ("f(x)", {"f(a)": "f(a - 1)"}, "The function f calls itself: f → f"),
        ("x", {"a": "b", "b": "c(1)", "c(z)": "a"}, "calls itself: a → b → c → a"),
        ("f(x, x)", {"f(a)": "a"}, "f takes 1 argument(s), not 2"),
        ("f", {"f(a)": "a"}, "unknown symbol 'f'"),
        ("x", {"f(a)": "b"}, "In the function f, 'b': unknown symbol"),
        ("x", {"f(a, a)": "a"}, "distinct arguments"),
        ("x", {"sin(a)": "a"}, "sin is the name of a built-in function"),
        ("x", {"k": "1"}, "'k' has two meanings"),
        ("x", {"f(a)": {"formla": "a"}}, "Did you mean 'formula'?"),
        ("x", {"f": {"formula": "x", "learn": True}}, "needs arguments"),
        ("x", {"f(a)": OCV | {"at": [0, 0.5, 0.1, 1]}}, "In the function f, `at` must increase, but 0.1 follows 0.5"),
        ("x", {"f(a)": OCV | {"at": [0, 0.5, 1]}}, "one value for each of the 3 points"),
        ("x", {"f(a)": OCV | {"at": [0, 1, 2, math.nan]}}, "finite numbers only"),
        ("x", {"f(a)": OCV | {"values": [0, 1, 2, math.inf]}}, "got inf"),
        ("x", {"f(a, b)": OCV}, "for each argument"),
        ("x", {"f(a)": OCV | {"formula": "a"}}, "both a formula and a table"),
        ("x", {"f(a)": {"at": list(range(10_001)), "values": []}}, "limit of 10,000 values"),
        ("change", {"change": "y_dot"}, "In the rate of x: It needs y_dot"),
        ("f30(x)", DOUBLING, "written out, the system is over the limit"),
        ("f2000", DEEP, "nested too deeply"),
    ],
    ids=range(20),
)
def test_a_fault_is_named(rate, functions, message):
    with pytest.raises(krl.KRLError, match=re.escape(message)):
        model_of(rate, **functions)


def test_a_lagrangian_cannot_reach_the_momenta_through_a_function():
    with pytest.raises(krl.KRLError, match="The lagrangian needs p_q"):
        krl.Model(krl.System(coordinates=["q"], lagrangian="q_dot^2 - V", functions={"V": "p_q"}))


PIECES = [*"ijnx1(),+-*/<[] ", "q[", "sum(", "f(", "r", "==", "!=", "where(", "delay(", "u", "q[i]", "sum(i, "]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.sampled_from(["x", "q[i]", "f(j)", "r"]))
def test_any_text_anywhere_builds_or_raises_a_formula_error(text, place):
    rates, functions = {"x": "f(1) + r", "q[i]": "1"}, {"f(j)": "j", "r": "1"}
    (rates if place in rates else functions)[place] = text
    try:
        krl.Model(krl.System(inputs=["u"], rates=rates, functions=functions, indices={"n": 2, "i": "1..n"}))
    except krl.KRLError as error:
        assert len(str(error)) < 1000
