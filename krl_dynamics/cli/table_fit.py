"""The steps of `krl table` once its options are read. Importing this loads the numerics."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from krl_dynamics.base.errors import DataError, FitError, KRLError, listing
from krl_dynamics.cli.table_columns import as_trained, date_notes, echoed, in_headers, with_constants, with_one_spelling
from krl_dynamics.cli.terminal import Terminal
from krl_dynamics.data.columns import find_column
from krl_dynamics.data.columns import numbers as file_numbers
from krl_dynamics.report.page import Page
from krl_dynamics.report.table import PARAMETER_HEADER, parameter_rows, score_table, table_page, verdict
from krl_dynamics.residual.encoding import is_quantity, numbers
from krl_dynamics.storage.models import model_bytes
from krl_dynamics.tabular import files
from krl_dynamics.tabular.cells import in_units
from krl_dynamics.tabular.classifier import KRLClassifier
from krl_dynamics.tabular.comparison import compare
from krl_dynamics.tabular.estimator import FitWarning, KRLEstimator
from krl_dynamics.tabular.features import default_features
from krl_dynamics.tabular.regressor import KRLRegressor
from krl_dynamics.tabular.rows import need, row_weights


@dataclass(frozen=True)
class Columns:
    """The columns that options give, each by name or position."""

    targets: list[str]
    features: list[str] | None
    ignored: list[str]
    categories: list[str]
    weight: str | None
    group: str | None
    classify: bool = False


class TableFit:
    """A file's rows, and the roles of its columns."""

    def __init__(
        self,
        table: pd.DataFrame,
        given: Columns,
        formulas: list[str],
        parameters: dict[str, dict[str, Any]],
        drop: bool,
        as_written: Callable[[list[str]], pd.DataFrame] | None = None,
    ) -> None:
        """`as_written` reads the table again with some columns as text, so that labels such as 1.10 stay whole."""

        def find(*names: str | None) -> list[str]:
            return list(dict.fromkeys(find_column(table, name) for name in names if name is not None))

        spelt = [in_headers(formula, table, parameters) for formula in formulas]
        self.formulas = [formula for formula, _ in spelt]
        self.targets, self.source = find(*given.targets), table.attrs["source"]
        self.parameters = {n: p | {"per": find(p["per"])[0]} if "per" in p else p for n, p in parameters.items()}
        per = [fields["per"] for fields in self.parameters.values() if "per" in fields]
        named = files.formula_columns(self.formulas, table.columns)
        needed = [*named, *per]
        weight, group = find(given.weight), find(given.group)
        unseen = {*self.targets, *find(*given.ignored), *weight}
        seen = (
            [name for name in table.columns if name not in unseen] if given.features is None else find(*given.features)
        )
        if leaks := [name for name in self.targets if name in {*needed, *seen}]:
            raise KRLError(f"The target {leaks[0]!r} cannot also be an input. Take it out of the formula and features.")
        self.inputs = list(dict.fromkeys([*seen, *needed]))
        if not self.inputs:
            raise DataError(f"{self.source} has no column to predict {self.targets[0]!r} from. Check the file.")
        labelled = [*find(*given.categories), *(name for name in per if name not in named)]
        verbatim = [name for name in (*labelled, *group) if name not in named and table[name].dtype.kind in "if"]
        # A group's column is an input too, unless it is ignored, and may well be a quantity there.
        verbatim = [name for name in verbatim if name in labelled or name not in seen]
        table = as_written(verbatim) if verbatim and as_written else table.copy()
        codes = table.attrs.get("codes", ())
        for name in (name for name in (*self.targets, *weight) if name in codes and not given.classify):
            table[name] = file_numbers(table, name)
        table, respelt = with_one_spelling(table, [*self.inputs, *self.targets, *group])
        optional = [name for name in seen if name not in needed and given.features is None]
        frame, self.notes = files.usable(table, [*self.targets, *needed, *weight, *seen], labelled, optional)
        self.frame, dropped = files.complete_rows(frame, [*self.targets, *needed, *weight], drop)
        self.notes += [*dict.fromkeys(note for _, notes in spelt for note in notes), *date_notes(self.frame, named)]
        self.notes += (
            respelt + dropped + files.giveaways(self.frame, [name for name in seen if name not in needed], self.targets)
        )
        self.notes += [
            f"The column {name!r} holds codes, so it is read as labels. A formula that names it gets numbers."
            for name in seen
            if name in codes and name not in {*needed, *labelled}
        ]
        self.features = None if given.features is None and len(seen) == len(self.inputs) else seen
        if self.features and given.features is None:  # The estimator leaves out row labels only if it picks its own.
            self.features, left_out = default_features(self.frame[seen], self.frame[self.targets], needed)
            self.notes += left_out
        self.weights = row_weights(numbers(self.frame[weight[0]]) if weight else None, self.frame.index)
        self.groups = self.frame[group[0]] if group else None

    def fit(
        self, terminal: Terminal, classify: bool, loss: str | None, residual: str, seed: int, jobs: int | None = None
    ) -> KRLEstimator:
        """The model of all the rows."""
        first = self.frame[self.targets[0]]
        options: dict[str, Any] = {
            "residual": residual,
            "features": self.features,
            "random_state": seed,
            "n_jobs": jobs,
        }
        knowledge = self.formulas[0] if len(self.formulas) == 1 else self.formulas or None
        model: KRLEstimator
        self.y: pd.Series | pd.DataFrame
        if classify or loss or first.dtype.kind == "b" or not is_quantity(first):
            if len(self.targets) > 1:
                raise KRLError(f"Only one target of classes can be fitted at a time, not {listing(self.targets)}.")
            self.y = first.convert_dtypes().astype(object).infer_objects()  # Files give 1.0 for the class 1.
            model = KRLClassifier(knowledge, self.parameters, loss=loss or "logistic", **options)
        else:
            self.y = pd.DataFrame({name: numbers(self.frame[name]) for name in self.targets}, self.frame.index)
            model = KRLRegressor(knowledge, self.parameters, **options)
            if len(first) > 10 and first.nunique() == 2:
                self.notes.append(f"{self.targets[0]!r} has only two values. If they are classes, add --classify.")
        with terminal.progress("Fitting"), warnings.catch_warnings(action="ignore", category=FitWarning):
            return model.fit(self.frame[self.inputs], self.y, self.weights)

    def report(
        self, terminal: Terminal, model: KRLEstimator, folds: int, level: float
    ) -> tuple[dict[str, Any], dict[str, bytes | str]]:
        """Cross-validate and print. Gives the summary, and the contents of files by name."""
        notes, comparison = self.notes + model.notes_, None
        terminal.interrupted = model.interrupted_
        try:
            with terminal.progress("Cross-validating") as update:
                if folds and not model.interrupted_:
                    comparison = compare(
                        model, self.frame[self.inputs], self.y, self.weights, folds, self.groups, level, update
                    )
        except (FitError, DataError) as error:
            notes.append(f"There is no comparison. {error}")
        except KeyboardInterrupt:
            notes.append("Ctrl-C stopped the comparison. The model is complete.")
            terminal.interrupted = True
        subtitle = f"{len(self.frame):,} rows from {self.source}"
        terminal.say(subtitle + (f"; the residual sees {listing(model.features_)}" if model.features_ else "") + "\n")
        if rows := parameter_rows(model):
            terminal.table(PARAMETER_HEADER, rows)
        scores = {}
        for output, name in enumerate(self.targets):
            if comparison is not None:
                header, rows = score_table(comparison, output)
                terminal.table(header, rows, f"{name}, on {len(comparison.rows):,} held-out rows", len(rows) - 1)
                scores[name] = comparison.scores(output)
        for note in notes:
            terminal.warn(note)
        words = verdict(model, comparison, self.targets)[0]
        terminal.say(words)
        summary = {
            "rows": len(self.frame),
            "targets": self.targets,
            "classes": getattr(model, "classes_", None),
            "formulas": self.formulas,
            "features": model.features_,
            "parameters": model.parameters_,
            "residual_kept": model.residual_kept_,
            "scores": scores,
            "interval_coverage": None if comparison is None else comparison.covered,
            "verdict": words,
            "notes": notes,
        }
        page = Page(listing(self.targets), subtitle, words)
        with terminal.drawing():
            page = table_page(model, self.frame[self.weights > 0], self.targets, comparison, notes, subtitle, level)
        return summary, {"model.krl": model_bytes(model), "report.html": page.html()}


def new_rows(
    model: KRLEstimator, table: pd.DataFrame, written: pd.DataFrame, drop: bool
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The rows of a file to predict, the same to be written out again, and notes. `written` is the file as text."""
    fitted, source = model.fitted_, table.attrs["source"]
    read, physics = fitted.region.encoder.columns, fitted.hybrid.physics
    table, changes = as_trained(table, written, read)
    table, filled = with_constants(table, [column for column in read if column.name not in physics.columns])
    need(table, fitted.region.columns, f"To predict {source}, the model")
    frame, notes = files.usable(table, fitted.quantities, [])
    frame, dropped = files.complete_rows(frame, physics.knowledge.columns, drop)
    rows, converted = in_units(frame, fitted.units, fitted.quantities)
    rows.attrs = {}
    notes += changes + filled + dropped + converted
    return rows, echoed(frame, written, read), [f"{source}: {note}" for note in notes]
