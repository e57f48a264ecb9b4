import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from krl_dynamics import Estimate
from krl_dynamics.analysis.explaining import latex


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("p**2/2 + k*(1 - cos(q))", r"\frac{p^{2}}{2} + k\, \left(1 - \cos\left(q\right)\right)"),
        ("a - (b - c)", r"a - \left(b - c\right)"),
        ("a + (-b + c)", r"a + \left(-b + c\right)"),
        ("-a*-b", r"a\, b"),
        ("(-2)**x", r"\left(-2\right)^{x}"),
        ("(a**b)**c", r"\left(a^{b}\right)^{c}"),
        ("a/(b + c)/d", r"\frac{a}{\left(b + c\right)\, d}"),
        ("x*2*1.5e-7", r"x \cdot 2 \cdot 1.5 \times 10^{-7}"),
        ("abs(theta1_dot)*sqrt(λ)", r"\left|\dot{\theta}_{1}\right|\, \sqrt{\lambda}"),
        ("c_dry*sign(q_ddot)", r"c_{\mathrm{dry}}\, \operatorname{sign}\left(\ddot{q}\right)"),
        ("x > 0", r"\left[0 < x\right]"),
        ("`50% & up`", r"\text{50\% \& up}"),
    ],
)
def test_a_formula_keeps_its_order_and_its_meaning(text, written):
    assert latex.formula(text) == written


@given(st.text(max_size=12) | st.text("\\{}$%&#^_~ \nat1", max_size=12), st.sampled_from(["", "_dot", r"\input{x}"]))
def test_no_name_becomes_a_command_or_leaves_its_braces(head, tail):
    written = latex.name(head + tail)
    bare = re.sub(r"\\[#$%&_{}]", "", written)
    harmless = {"text", "mathrm", "dot", "ddot", *latex._GREEK}
    harmless |= {"textbackslash", "textasciicircum", "textasciitilde", "textless", "textgreater", "textbar"}
    assert set(re.findall(r"\\([A-Za-z]*)", bare)) <= harmless
    assert not set(bare) & set("$%&#^~\n")
    depths = [bare[:i].count("{") - bare[:i].count("}") for i in range(len(bare) + 1)]
    assert min(depths) == depths[-1] == 0


def test_a_value_is_rounded_to_its_error_and_an_undetermined_one_is_not_shown():
    estimates = {"k": Estimate(37.33885, 0.0231), "b": Estimate(1.0, float("inf"), identifiable=False)}
    assert latex.block([], estimates).splitlines()[1:3] == [
        r"k &= 37.339 \pm 0.023 \\",
        r"b &\quad \text{not determined}",
    ]
