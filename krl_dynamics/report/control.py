"""The report on a controller: its episodes, and what it learned from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tomli_w
from matplotlib.figure import Figure

from krl_dynamics.base.errors import listing
from krl_dynamics.control.learning import Learned
from krl_dynamics.control.playing import Episode
from krl_dynamics.control.task import Task
from krl_dynamics.dynamics.model import Model
from krl_dynamics.report import plots
from krl_dynamics.report.page import Page

_MOST_EPISODES = 12
_MOST_PANELS = 6


def summarize(episodes: Sequence[Episode], task: Task) -> dict[str, Any]:
    """The returns and the time that decisions took, as plain data."""
    returns, planning = (
        np.array([each.total for each in episodes]),
        np.concatenate([each.planning for each in episodes]),
    )
    statuses = [status for each in episodes for status in each.statuses]
    return {
        "mean_return": returns.mean(),
        "standard_error": returns.std(ddof=1) / len(returns) ** 0.5 if len(returns) > 1 else None,
        "returns": returns,
        "lengths": [len(each.rewards) for each in episodes],
        "terminated": [each.terminated for each in episodes],
        "planning_seconds": {"mean": planning.mean(), "longest": planning.max()},
        "steps": len(statuses),
        "overruns": sum(status.overrun for status in statuses),
        "infeasible_steps": sum(not status.feasible for status in statuses),
        "violated": sorted({text for status in statuses for text in status.violations}),
        "task": task.to_dict(),
    }


def verdict(summary: dict[str, Any]) -> str:
    """A summary in a few sentences."""
    count, error, mean = len(summary["returns"]), summary["standard_error"], summary["planning_seconds"]["mean"]
    text = f"The return is {summary['mean_return']:.4g}."
    if error is not None:
        text = f"The mean return over {count} episodes is {summary['mean_return']:.4g} ± {error:.2g}."
    if ended := sum(summary["terminated"]):
        text += f" {ended} of {count} ended before the time limit."
    share = mean / summary["task"]["dt"]
    if summary["infeasible_steps"]:
        what = f"met {listing(summary['violated'])}" if summary["violated"] else "was finite"
        text += f" In {summary['infeasible_steps']:,} of {summary['steps']:,} steps, no plan {what}."
    text += f" A decision takes {1e3 * mean:.2g} ms, which is {share:.1%} of the control period."
    return text + (f" {summary['overruns']:,} of {summary['steps']:,} came late." if summary["overruns"] else "")


def episode_table(episodes: Sequence[Episode], model: Model, seeds: Sequence[int]) -> dict[str, np.ndarray]:
    """The columns of a CSV file. A row's inputs and reward are those of the step that starts at its time."""
    system, parts = model.system, []
    for seed, episode in zip(seeds, episodes, strict=True):
        path = episode.rollout(model)
        part = {"reset seed": np.full(len(episode.t), seed), "t": episode.t}
        part |= {name: path[name].detach().numpy() for name in (*system.state, *system.velocities)}
        steps = {**dict(zip(system.inputs, episode.u.T, strict=True)), "step reward": episode.rewards}
        parts.append(part | {name: np.append(values, np.nan) for name, values in steps.items()})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def episodes_figure(episodes: Sequence[Episode], model: Model, task: Task) -> Figure:
    """The motion, the inputs within their limits, and the rewards. The first episode stands out."""
    system = model.system
    names = ((*system.coordinates, *system.velocities) if system.mechanical else system.state)[:_MOST_PANELS]
    inputs = system.inputs[:_MOST_PANELS]
    labels = [*names, *inputs, "reward"]
    figure, axes = plots.figure(len(labels), size=(9, 0.9 + 1.35 * len(labels)), sharex=True)
    for number, episode in enumerate(episodes[:_MOST_EPISODES]):
        path = episode.rollout(model)
        style: dict[str, Any] = {"color": plots.MUTED, "linewidth": 0.8, "alpha": 0.45, "label": "other episodes"}
        if not number:
            style = {"color": plots.CYCLE[0], "linewidth": 1.7, "zorder": 3, "label": "first episode"}
        for ax, name in zip(axes, names, strict=False):
            values = path[name].detach().numpy()
            if name in system.angles:  # Whole turns are taken off, so that episodes which end alike look alike.
                values = np.unwrap(values)
                values -= 2 * np.pi * np.floor(values[-1] / (2 * np.pi) + 0.25)
            ax.plot(episode.t, values, **style)
        for ax, values in zip(axes[len(names) :], [*episode.u.T[: len(inputs)], episode.rewards], strict=True):
            ax.plot(episode.t, np.append(values, values[-1]), drawstyle="steps-post", **style)
    for ax, name in zip(axes[len(names) :], inputs, strict=False):
        for limit in task.limits.get(name, ()):
            ax.axhline(limit, color=plots.CYCLE[1], linewidth=0.9, linestyle=(0, (4, 2)), label="limit")
    for ax, label in zip(axes, labels, strict=True):
        ax.set_ylabel(label[:18])
    axes[-1].set_xlabel("time [s]")
    plots.legend(figure)
    return figure


def round_table(learned: Learned) -> tuple[list[str], list[list[Any]]]:
    """The header and rows of the learning loop's rounds."""
    rows = [
        [
            number,
            "controller" if number > 1 else "random",
            sum(len(run) - 1 for run in each.runs),
            len(each.runs),
            max(each.rewards),
            each.fit.structure,
        ]
        for number, each in enumerate(learned.rounds, 1)
    ]
    return ["round", "inputs", "steps", "episodes", "best return", "residual"], rows


def control_page(title: str, summary: dict[str, Any], figure: Figure, learned: Learned | None) -> Page:
    """The whole report."""
    page = Page(title, summary["task"].get("name", ""), verdict(summary))
    page.section("Episodes")
    page.figure(figure)
    rows = zip(summary["seeds"], summary["returns"].tolist(), summary["lengths"], summary["terminated"], strict=True)
    ends = [[seed, total, length, "termination" if ended else "time limit"] for seed, total, length, ended in rows]
    page.table(["reset seed", "return", "steps", "ended by"], ends[:100])
    if learned is not None:
        page.section("Learning", f"The model comes from {learned.steps:,} steps of the environment.")
        page.table(*round_table(learned), "A round's last episode may be cut short.")
        page.table(*learned.fit.parameter_table())
        page.notes(learned.fit.notes)
    page.section("Task")
    page.code(tomli_w.dumps(summary["task"]))
    return page
