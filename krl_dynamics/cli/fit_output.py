"""What `krl fit` and `krl demo` write and print."""

from collections.abc import Sequence
from pathlib import Path

import typer

from krl_dynamics.cli.terminal import Terminal
from krl_dynamics.fitting.result import Fit
from krl_dynamics.report import fit_verdict, fit_words
from krl_dynamics.report.fit import fit_page
from krl_dynamics.storage.models import model_bytes


class FitOutput:
    """A fit's model file and report by name, and its summary. `source` says what it was fitted to."""

    def __init__(self, fit: Fit, source: str) -> None:
        self.fit, self.verdict = fit, fit_verdict.verdict(fit)
        self.summary = {"verdict": self.verdict.text, **fit.summary()}
        self.plotted = True
        try:
            page = fit_page(fit, source).html()
        except KeyboardInterrupt:  # Impatience with the plots should not cost the model.
            page, self.plotted = fit_page(fit, source, plotted=False).html(), False
        self.files: dict[str, bytes | str] = {"model.krl": model_bytes(fit.model), "report.html": page}

    def show(self, terminal: Terminal, written: Sequence[Path]) -> None:
        """Print the results. After Ctrl-C, say what was kept and exit as interrupted."""
        fit = self.fit
        terminal.say(self.verdict.text + "\n", "bold")
        if fit.scores:
            terminal.table(*fit_words.score_table(fit), highlight=fit_words.best_row(fit))
        terminal.say(fit_words.structure_text(fit) + "\n")
        if fit.parameters:
            terminal.table(*fit.parameter_table())
        for note in fit_words.notes(fit):
            terminal.say(f"- {note}")
        terminal.finish(self.summary, written)
        if fit.interrupted:
            terminal.warn("The fit was interrupted. The files hold the best model so far.")
        if not self.plotted:
            terminal.warn("The report was interrupted, so it has no plots. The model is saved.")
        if fit.interrupted or not self.plotted:
            raise typer.Exit(130)
