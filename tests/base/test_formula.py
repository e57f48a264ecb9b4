"""Formula text: what it means, what is refused, and that it is never run."""

import builtins
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.formula import FUNCTIONS, MAX_LENGTH, MAX_NESTING, names_in, parse_formula
from krl_dynamics.base.graph import Program, evaluate, variable


def value(text, **given):
    scope = {name: variable(name) for name in given}
    return Program(list(scope.values()), [evaluate(parse_formula(text, given), scope)])(*given.values())[..., 0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 + 3*x^2", 14),
        ("-x**2", -4),
        ("2^3^x", 512),
        ("12/x/3*x", 4),
        ("1 - x - (3 - x)", -2),
        ("2**-x", 0.25),
        ("1/x**-1", 2),
        (".5e1 + 1. + 007", 13),
        ("3·x − 2×x\n\t+\u00a0pi", 2 + math.pi),
        ("(1 < x <= 2) + 2*(x ≥ 3) + 4*(x > 2)", 1),
        ("x > 1 and not x > 3 or x < 0", 1),
        ("(-x and 0) + 2*(-x or 0)", 2),
        ("where(x - 2, 5, 7) + max(1, x, 0.5) + clip(9, 0, x)", 11),
        ("wrap(x + 6*pi) + mod(-x, 3)", 3),
        ("ln(x) + arctan2(0, -x)", math.log(2) + math.pi),
    ],
)
def test_text_means_what_it_does_on_paper(text, expected):
    assert value(text, x=2.0) == pytest.approx(expected, rel=1e-14)


def test_each_function_matches_numpy():
    special = {
        "wrap": lambda a: np.angle(np.exp(1j * a)),
        "erf": np.vectorize(math.erf),
        "min": np.minimum,
        "max": np.maximum,
        "where": lambda a, b, c: np.where(a != 0, b, c),
        "clip": lambda a, b, c: np.minimum(np.maximum(a, b), c),
    }
    columns = np.random.default_rng(0).uniform(-1, 1, (3, 200)) * np.geomspace(0.01, 30, 200)
    for name, (count, _) in FUNCTIONS.items():
        with np.errstate(invalid="ignore"):
            expected = (special.get(name) or getattr(np, name))(*columns[:count])
        found = value(f"{name}({', '.join('abc'[:count])})", a=columns[0], b=columns[1], c=columns[2])
        np.testing.assert_allclose(found, expected, rtol=1e-14, atol=1e-14, err_msg=name)


@pytest.mark.parametrize("name", ["I", "E", "S", "N", "gamma", "lambda", "pi", "sin", "θ", "v0", "None"])
def test_a_users_name_is_their_own(name):
    assert value(f"{name}*sin({name})", **{name: 3.0}) == pytest.approx(3 * math.sin(3))


def test_backticks_quote_any_column_name():
    assert names_in(parse_formula("`Time (s)` * `a-b` + `and`")) == {"Time (s)", "a-b", "and"}


ARITHMETIC = st.recursive(
    st.sampled_from(["x", "y", "0.5", "2", "3"]),
    lambda inner: (
        st.tuples(inner, st.sampled_from(["+", "-", "*", "/"]), inner).map(" ".join)
        | st.tuples(st.sampled_from(["", "-", "sin", "tanh", "abs"]), inner).map(lambda pair: "{}({})".format(*pair))
        | inner.map(lambda text: f"({text})**2")
    ),
    max_leaves=12,
)


@given(ARITHMETIC)
def test_random_arithmetic_agrees_with_python(text):
    try:
        expected = eval(text, {"sin": math.sin, "tanh": math.tanh, "x": 0.7315, "y": -1.2943})
    except ZeroDivisionError:
        return
    assert value(text, x=0.7315, y=-1.2943) == pytest.approx(expected, rel=1e-12, abs=1e-12)


@given(
    st.text() | st.lists(st.sampled_from([*"x1.e(),+-*/^<>=!` ", "sin", "min", "where", " not ", " if "])).map("".join)
)
def test_any_text_parses_or_raises_a_formula_error(text):
    try:
        assert value(text, x=1.0).shape == ()
    except FormulaError as error:
        assert len(str(error)) < 1000


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').getcwd()",
        "open('left.txt', 'w')",
        "x.real",
        "(lambda: 1)()",
        "[x for x in (1,)]",
        "sin(x=1)",
        "sin(*x)",
        "(x := 1)",
        "x if x else x",
        "f'{x}'",
        "x; x",
        "sin(x)(x)",
    ],
)
def test_code_is_refused_and_never_run(text, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(FormulaError):
        for name in ("eval", "exec"):
            patch.setattr(builtins, name, lambda *_: pytest.fail("text was run"))
        parse_formula(text)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2*thetta", "unknown symbol 'thetta'. Did you mean 'theta'?"),
        ("sine(theta)", "Did you mean 'sin'?"),
        ("2(theta)", "a product needs a *"),
        ("2 theta", "write products with *"),
        ("sin(theta", "Match the brackets"),
        ("atan2(theta)", "atan2 takes 2 argument(s), not 1"),
        ("theta == 1", "compare with <"),
        ("theta # note", "'#' has no meaning"),
        ("℘ + theta", "'℘' has no meaning"),  # Python takes this for a letter.
        ("theta\x00", "has no meaning"),
        ("``", "'`' has no meaning"),
        (" ", "Expected text"),
        (None, "Expected text"),
        ("1e999*theta", "too large for a number"),
        ("theta^-1001", "an exponent is over the limit"),
        ("theta/(1 - 1)", "divides by a constant that is zero"),
        ("theta*log(0)", "comes to -inf"),
        ("theta + 9^9^9^9", "comes to inf"),
        ("0 < (0 < theta < 1) < 2", "Join them with 'and'"),
        pytest.param("theta+" * MAX_LENGTH, "characters in the formula; the limit", id="long"),
        pytest.param("1+" * 40_000 + "1", "too many terms in a row", id="terms"),
        pytest.param("-" * 9_000 + "1", "too many levels", id="signs"),
        pytest.param("(" * 500 + "1" + ")" * 500, "nested deeper than the limit", id="brackets"),
        pytest.param("sin(" * 51 + "1" + ")" * 51, "nested deeper than the limit", id="calls"),
    ],
)
def test_a_fault_is_named(text, message):
    with pytest.raises(FormulaError, match=re.escape(message)):
        value(text, theta=1.0)


def test_formulas_within_the_limits_work():
    assert value("+".join(["x"] * 1_000), x=1.0) == 1_000
    assert value("abs(" * MAX_NESTING + "x" + ")" * MAX_NESTING, x=-2.0) == 2
    assert value("x^1000", x=1.001) == pytest.approx(1.001**1000, rel=1e-13)
