"""What `krl fit` and `krl demo` write and print."""

from collections.abc import Sequence
from pathlib import Path

from krl_dynamics.cli.terminal import Terminal
from krl_dynamics.fitting.result import Fit
from krl_dynamics.report import fit_verdict, fit_words
from krl_dynamics.report.fit import fit_page
from krl_dynamics.storage.models import model_bytes


class FitOutput:
    """A fit's model file and report by name, and its summary. `source` says what it was fitted to."""

    def __init__(self, fit: Fit, source: str, terminal: Terminal) -> None:
        self.fit, self.verdict, self.terminal = fit, fit_verdict.verdict(fit), terminal
        self.summary = {"verdict": self.verdict.text, **fit.summary()}
        page = None
        with terminal.drawing():
            page = fit_page(fit, source).html()
        page = page or fit_page(fit, source, plotted=False).html()
        self.files: dict[str, bytes | str] = {"model.krl": model_bytes(fit.model), "report.html": page}

    def show(self, written: Sequence[Path]) -> None:
        """Print the results. After Ctrl-C, say what was kept and exit as interrupted."""
        fit, terminal = self.fit, self.terminal
        terminal.say(self.verdict.text + "\n", "bold")
        if fit.scores:
            terminal.table(*fit_words.score_table(fit), highlight=fit_words.best_row(fit))
        terminal.say(fit_words.structure_text(fit) + "\n")
        if fit.parameters:
            terminal.table(*fit.parameter_table())
        for note in fit_words.notes(fit):
            terminal.say(f"- {note}")
        if fit.interrupted:
            terminal.interrupted = True
            terminal.warn("The fit was interrupted. The files hold the best model so far.")
        terminal.finish(self.summary, written)
