import math
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest

from krl_dynamics.report import plots
from krl_dynamics.report.cells import cell
from krl_dynamics.report.page import Page

NAME = '"><script>alert(1)</script> {{ 7*7 }} $\\nonsense{$'


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_a_name_stays_text_in_every_place_and_the_page_needs_nothing_else():
    page = Page(NAME, NAME, NAME)
    page.section(NAME, NAME)
    page.facts({NAME: NAME})
    page.notes([NAME], warning=True)
    page.table([NAME], [[NAME]], NAME)
    page.figure(plots.figure(size=(2, 2))[0], NAME)
    page.code(NAME)
    parsed = Parsed(page.html())
    assert "script" not in parsed.tags
    assert parsed.texts.count(NAME) == 14  # The title stands twice.
    assert [link[:22] for link in parsed.links] == ["data:image/png;base64,"]


def test_names_are_not_read_as_mathtext_and_settings_are_left_alone():
    before = dict(matplotlib.rcParams)
    figure, (left, right) = plots.figure(1, 2, size=(12, 3))
    left.semilogy([1e-9, 1], **plots.style("hybrid"))
    left.plot([1, 1], label=NAME)
    left.set(xlabel=NAME, title="角度")
    right.bar(["$\\a$", "$\\b$"], [1, 2], label="hybrid")
    assert [text.get_text() for text in plots.legend(figure).get_texts()] == ["hybrid", NAME]
    assert plots.png(figure, dpi=40).startswith(b"\x89PNG")  # As mathtext these names would raise.
    labels = [text.get_text() for text in left.get_yticklabels()]
    assert "$" not in "".join(labels) and {"10⁻⁷", "10⁻⁶"} & set(labels)
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.0108123, "0.01081"),
        (190123.4, "190,123"),
        (np.int64(14000), "14,000"),
        (2e-9, "2e-09"),
        (math.nan, "–"),
        (math.inf, "∞"),
        (True, "yes"),
    ],
)
def test_numbers_are_rounded_for_reading(value, text):
    assert cell(value) == text
