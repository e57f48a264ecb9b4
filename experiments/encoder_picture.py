"""The README's picture: a real pendulum, a frictionless formula, and the friction that the residual finds."""

import numpy as np

import krl_dynamics as krl
from experiments import markdown
from experiments.datasets import trajectories
from experiments.registry import Row
from krl_dynamics.report import plots
from krl_dynamics.simulation import demo_rig

TITLE = "A real pendulum and a frictionless formula"

FRICTIONLESS = krl.load_system("pendulum").replace(inputs=[], forces={}, parameters={"k": 20, "q0": 0})
WARMUP = 100


def jobs(quick: bool) -> list[Row]:
    return [{"block": 0}]


def run(job: Row, quick: bool) -> Row:
    if quick:
        log = demo_rig.measure(0)
        train, test = [log[:400]], log[400:700]
    else:
        benchmark = trajectories.encoder_pendulum()
        train, test = benchmark.train, benchmark.tests["test"][job["block"]]
    fit = krl.fit(FRICTIONLESS, train, baseline=False, **({"residual": "force", "starts": 1} if quick else {}))
    models = {"formula": fit.physics, "hybrid": fit.model}
    curves = {name: krl.predict(model, test, WARMUP)["q"] for name, model in models.items()}
    speed = np.linspace(-1, 1, 201) * np.abs(fit.model.region["q_dot"]).min()
    hanging = fit.model.state(q=fit.parameters["q0"].value, q_dot=speed)
    errors = {name: np.sqrt(np.mean((q - test["q"])[WARMUP:] ** 2)) for name, q in curves.items()}
    force = fit.model.observe("q_ddot", hanging).numpy()
    friction = (force - force[::-1]) / 2  # What does not reverse with the motion takes no energy out of a swing.
    return errors | {"_t": test.t, "_curves": {"measured": test["q"], **curves}, "_friction": [speed, friction]}


def figures(rows: list[Row]) -> dict:
    (row,) = rows
    figure, (swing, friction) = plots.figure(1, 2, size=(7.4, 2.5), width_ratios=[2, 1])
    t = np.array(row["_t"])
    late = t >= t[-1] - 3
    for name, q in row["_curves"].items():
        label = name if name == "measured" else f"{name}: off by {row[name]:.2g} rad"
        swing.plot(t[late], np.array(q)[late], **plots.style(name) | {"label": label})
    swing.set(xlabel="time [s], at the end of a held-out free run", ylabel="angle [rad]")
    friction.plot(*row["_friction"], color=plots.COLORS["hybrid"], linewidth=1.6)
    friction.set(xlabel="speed [rad/s]", ylabel="learned friction [rad/s²]")
    plots.legend(figure)
    return {"encoder": figure}


def render(rows: list[Row]) -> str:
    (row,) = rows
    return f"""
{markdown.image("encoder", "A held-out swing as measured and as predicted, and the learned friction")}

An encoder's log of a free swing is cut into blocks of 10 s, and every other one is fitted with a frictionless formula
and default settings. On the first held-out block, the first second sets the start and the other nine are predicted.
The friction is the part of the learned force that reverses with the motion, at the bottom of the swing.

{markdown.table(["model", "RMSE on that block [rad]"], [[name, f"{row[name]:.3g}"] for name in ("formula", "hybrid")])}
"""
