"""A report as one HTML file that needs no script and no network. Whatever is put on it is shown as text."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import jinja2
from matplotlib.figure import Figure

from krl_dynamics import __version__
from krl_dynamics.report.cells import cell, numeric_columns
from krl_dynamics.report.plots import png

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("krl_dynamics.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass
class Page:
    """A title, a verdict in plain words, and blocks in the order in which they are added."""

    title: str
    subtitle: str = ""
    verdict: str = ""
    tone: Literal["good", "neutral", "warning"] = "neutral"  # The verdict's colour.
    blocks: list[dict[str, Any]] = field(default_factory=list, repr=False)
    pictures: list[bytes] = field(default_factory=list, repr=False)  # Each figure as a PNG file, to save by itself.

    def section(self, title: str, text: str = "") -> None:
        """Start a section, with an optional first paragraph."""
        self._add("section", title=title)
        self.text(text)

    def text(self, text: str) -> None:
        """Add a paragraph, unless it is empty."""
        if text:
            self._add("text", text=text)

    def facts(self, facts: Mapping[str, object]) -> None:
        """Add a row of headline values, each under its label."""
        self._add("facts", facts={label: cell(value) for label, value in facts.items()})

    def notes(self, notes: Iterable[str], warning: bool = False) -> None:
        """Add a list, unless it is empty. A warning stands out."""
        if items := list(notes):
            self._add("notes", notes=items, warning=warning)

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "", highlight: int | None = None
    ) -> None:
        """Add a table. Numbers are rounded for reading; `highlight` is the index of a row to set in bold."""
        cells = [[cell(value) for value in row] for row in rows]
        numeric = numeric_columns(cells, len(header))
        self._add("table", header=header, rows=cells, numeric=numeric, caption=caption, highlight=highlight)

    def figure(self, figure: Figure, caption: str = "") -> None:
        """Add a figure from `plots.figure`, as it is now."""
        width = round(100 * figure.get_figwidth())
        self.pictures.append(png(figure))
        self._add("figure", data=base64.b64encode(self.pictures[-1]).decode(), width=width, caption=caption)

    def code(self, text: str) -> None:
        """Add preformatted text, such as a system file or a command."""
        self._add("code", text=text)

    def html(self) -> str:
        """The whole page."""
        return _TEMPLATES.get_template("page.html").render(page=self, version=__version__)

    def _add(self, kind: str, **fields: Any) -> None:
        self.blocks.append({"kind": kind, **fields})
