"""A saved model's free runs over some logs: as a table, as errors and as a picture."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from krl_dynamics.base.errors import DataError, listing
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting.data.record import make_record
from krl_dynamics.fitting.predict import Prediction, predict
from krl_dynamics.fitting.scoring import rmse
from krl_dynamics.report import fit_plots, fit_words, plots

WARMUP = 100
MOST_RUNS = 2  # In the picture.


class Forecast:
    """One run, predicted. By default the warm-up is 100 samples, or a fifth of a short run.

    Attributes:
        errors: The RMSE after the warm-up of each channel that was measured there.
    """

    def __init__(self, model: Model, run: Run, warmup: int | None) -> None:
        system = model.system
        if not set(run.channels) - set(system.inputs):
            raise DataError(f"{run.name} has only inputs, so nothing sets the start. Use krl simulate with --start.")
        self.record = record = make_record(system, [run], model.hold)
        if warmup is None:  # Counted in measurements, since a channel may be slower than the log, or start late.
            count = max(min(WARMUP, len(record.measured) // 5), 2 * len(system.state) // len(record.channels), 1)
            warmup = int(record.measured[:count][-1]) + 1
        if warmup >= len(run):
            raise DataError(
                f"{run.name} has {len(run):,} samples, and a warm-up of {warmup:,} leaves none to predict. "
                "Lower --warmup."
            )
        self.model, self.run, self.warmup = model, run, warmup
        self.prediction = predict(model, run, warmup)
        self.predicted = np.column_stack([self.prediction[name] for name in record.channels])
        self.errors = rmse(record, record.errors(self.predicted[warmup:], slice(warmup, None)))

    def notes(self) -> list[str]:
        """What was done to the log, and why the prediction may deserve less trust."""
        run, system, notes = self.run, self.model.system, list(self.run.notes)
        if idle := [name for name in system.inputs if name not in run]:
            notes.append(f"Inputs with no column, taken as zero: {listing(idle)}.")
        if own := [f"{name} = {self.prediction.parameters[name]:.4g}" for name in self.model.variation]:
            notes.append(f"Parameters that differ by run, as the warm-up sets them: {listing(own)}.")
        if share := self.prediction.outside.mean():
            notes.append(
                f"For {fit_words.percent(share)} of {run.name}, the model is beyond the states and inputs that it "
                "was fitted on."
            )
        return notes

    def table(self, more: Sequence[str]) -> pd.DataFrame:
        """The predicted motion and any `more` formulas, then the measurements and the inputs."""
        run, system = self.run, self.model.system
        names = dict.fromkeys([*(system.coordinates or system.state), *system.velocities, *self.record.channels, *more])
        columns = {"t": run.t, **{name: self.prediction[name] for name in names}}
        columns |= {f"{name} measured": self.record.y[:, i] for i, name in enumerate(self.record.channels)}
        columns |= {name: run[name] for name in system.inputs if name in run}
        return pd.DataFrame({**columns, "warm-up": (np.arange(len(run)) < self.warmup).astype(int)})


def forecast_figure(forecasts: Sequence[Forecast]) -> Figure:
    """For the first few runs and channels: measured and predicted, and the error."""
    shown = forecasts[:MOST_RUNS]
    panels = [(item, i) for item in shown for i in range(min(len(item.record.channels), fit_plots.MOST_CHANNELS))]
    figure, axes = plots.figure(2 * len(panels), size=(9, 0.8 + 3.2 * len(panels)), height_ratios=[5, 3] * len(panels))
    for (item, i), above, below in zip(panels, axes[::2], axes[1::2], strict=True):
        record, t = item.record, item.run.t
        known = np.isfinite(record.y[:, i])
        fit_plots.draw(above, t[known], record.y[known, i], "measured")
        fit_plots.draw(above, t, item.predicted[:, i], "hybrid", label="predicted", linewidth=1.0)
        error = record.errors(item.predicted, slice(None))[known, i]
        fit_plots.draw(below, t[known], error, "hybrid", label="predicted", linewidth=1.0)
        for ax in (above, below):
            ax.axvspan(t[0], t[item.warmup], color=plots.COLORS["formula"], alpha=0.2, linewidth=0, label="warm-up")
        above.set_ylabel(fit_words.label(record.channels[i], item.model.system, [item.run]))
        above.set_title(item.run.name[-80:] * (i == 0), fontsize=10)
        below.set(xlabel="time [s]", ylabel="error")
    plots.legend(figure)
    return figure


def prediction_figure(prediction: Prediction) -> Figure:
    """Each channel as measured and as predicted, within its interval if there is one."""
    run, system, channels = prediction.run, prediction.iterate.model.system, prediction.iterate.record.channels
    figure, grid = plots.figure(len(channels), size=(9, 1 + 2.2 * len(channels)), sharex=True, squeeze=False)
    for ax, name in zip(grid[:, 0], channels, strict=True):
        if prediction.band or prediction.teacher:
            ax.fill_between(
                run.t,
                *prediction.interval(name),
                color=plots.COLORS["hybrid"],
                alpha=0.2,
                linewidth=0,
                label="interval",
            )
        if name in run:
            fit_plots.draw(ax, run.t[np.isfinite(run[name])], run[name][np.isfinite(run[name])], "measured")
        fit_plots.draw(ax, run.t, prediction[name], "hybrid", label="predicted", linewidth=1.0)
        ax.axvspan(
            run.t[0],
            run.t[prediction.warmup - 1],
            color=plots.COLORS["formula"],
            alpha=0.2,
            linewidth=0,
            label="warm-up",
        )
        ax.set_ylabel(fit_words.label(name, system, [run]))
    grid[-1, 0].set_xlabel("time [s]")
    plots.legend(figure)
    return figure
