import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import constants as c

from krl_dynamics import KRLError
from krl_dynamics.base.units import convert, in_base_units, parse_unit, split_header

PREFIXES = {"n": c.nano, "µ": c.micro, "u": c.micro, "m": c.milli, "k": c.kilo, "M": c.mega, "G": c.giga}


@pytest.mark.parametrize("symbol", ["N", "V", "A", "W", "J", "Pa", "Hz"])
def test_each_prefix_has_its_own_size(symbol):
    for prefix, size in PREFIXES.items():
        unit = parse_unit(prefix + symbol)
        assert (unit.si, unit.size) == (symbol, size)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("kWh", c.kilo * c.hour),
        ("dm", c.deci),
        ("weeks", c.week),
        ("ps", c.pico),
        ("degs^-1", c.degree),
        ("kmh-1", c.kmh),
        ("ms^(-1)", 1),
        ("mins-1", 1 / c.minute),
        ("deg K", 1),
        ("mNm", c.milli),
        ("Nms/deg", 1 / c.degree),
        ("W/(cm K)", 100),
        ("mmHg", c.mmHg),
        ("lbf·ft", c.lbf * c.foot),
        ("KPA", c.kilo),
        ("KM/H", c.kmh),
        ("rev/min", c.pi / 30),
        ("mm²", 1e-6),
    ],
)
def test_sizes_match_scipy(text, size):
    assert parse_unit(text).size == pytest.approx(size, rel=2e-7)  # SciPy's mmHg is the torr, 1.4e-7 smaller.


@pytest.mark.parametrize(
    "text", ["mw", "MPA", "Ms", "PS", "PV", "fl", "t", "at", "mil", "deg N", "K N", "kg ms^-1", "m1"]
)
def test_a_spelling_with_two_meanings_or_a_far_fetched_one_is_unknown(text):
    assert parse_unit(text) is None


@pytest.mark.parametrize(
    ("value", "source", "target", "expected"),
    [
        (50, "mm", "cm", 5),
        (212, "°F", "deg C", 100),
        (300, "K", "°C", 26.85),
        (1, "lb", "g", 1000 * c.lb),
        (2, "?", "?", 2),
    ],
)
def test_conversion(value, source, target, expected):
    assert_allclose(convert([value], source, target), [expected], rtol=1e-13)


@pytest.mark.parametrize(("source", "target"), [("cm", "kg"), ("cm", ""), ("px", "mm"), ("rpm", "Hz")])
def test_units_of_different_kinds_do_not_convert(source, target):
    with pytest.raises(KRLError, match="Cannot convert"):
        convert([1], source, target)


PIECES = [
    "m",
    "s",
    "k",
    "M",
    "°",
    "C",
    "deg",
    "N",
    "g",
    "%",
    "dB",
    "/",
    "^",
    "-",
    "0",
    "2",
    "9",
    "(",
    ")",
    " ",
    "_",
    "*",
]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text(max_size=8))
def test_no_text_raises(text):
    parse_unit(text), in_base_units(text), split_header(f"x ({text})"), split_header(f"t_{text}")
