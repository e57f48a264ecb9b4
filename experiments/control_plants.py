"""MPC's default `step` on plants that differ from its model: a heater, a cart on a rail, and an arm with a deadline."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import krl_envs
import numpy as np

import krl_dynamics as krl
from experiments.datasets.arms import arm
from experiments.markdown import select, table
from experiments.registry import Row

TITLE = "Control of plants that differ from the model"
TIMED = True

# Each heater's time constant, dead time and sensor's lag [s], its sensor's noise [K], and the control period [s].
HEATERS = [(150, 10, 15, 0.05, 1), (100, 20, 10, 0.1, 2), (300, 30, 40, 0.1, 5)]
GAIN, SET_POINT, LOAD = 80, 60, -8  # [K] at full power, [°C], and [K] of steady temperature.
CARTS = [(1.0, 0.0), (1.2, 0.0), (1.0, 0.5)]  # The true mass [kg], and a force [N] towards the end of the rail.
RAIL_EPISODES, RAIL_NOISE = 100, 0.01


def jobs(quick: bool) -> list[Row]:
    heaters = [{"plant": "heater", "heater": i} for i in range(1 if quick else len(HEATERS))]
    carts = [{"plant": "cart", "mass": mass, "force": force} for mass, force in CARTS[: 1 if quick else None]]
    return [*heaters, *carts, *([] if quick else [{"plant": "arm"}])]


def run(job: Row, quick: bool) -> Row:
    return {"heater": _heater, "cart": _cart, "arm": _arm}[job["plant"]](job, quick)


def _heater(job: Row, quick: bool) -> Row:
    tau, theta, lag, noise, dt = HEATERS[job["heater"]]
    true = krl.System(
        inputs=["u"],
        rates={"T": f"(20 - T + K*delay(u, {theta}) + load*(t > {6 * tau}))/{tau}", "S": f"(T - S)/{lag}"},
        rest={"S": "T"},
        sensors={"T": "S"},
        parameters={"K": GAIN, "load": 0},
    )
    steps, generator = 12 * tau // dt, np.random.default_rng(job["heater"])
    task = krl.Task(
        dt,
        f"(T - {SET_POINT})**2 + {(10 * dt) ** 2}*u_dot**2",
        {"u": (0, 1)},
        constraints=[f"T <= {SET_POINT + 1}"],
        observations=["T"],
        noise={"T": noise},
        start={"T": 20},
        steps=steps,
    )
    powers = iter(generator.uniform(0, 1, 24).repeat(steps // 24 + 1))
    _, readings, inputs = _episode(krl.Model(true), task, lambda reading: np.array([next(powers)]))
    log = krl.Run(dt * np.arange(steps), {"T": readings, "u": inputs})
    formula = krl.System(inputs=["u"], rates={"T": "(20 - T + K*u)/tau"}, parameters={"K": 50, "tau": 200})
    model = krl.Model(true) if quick else krl.fit(formula, log, hold="zero").model
    mpc, results = krl.MPC(model, task.replace(noise={})), []
    for factor in (0.8, 1.2):
        plant = krl.Model(true.with_values({"K": factor * GAIN, "load": LOAD}))
        mpc.reset()
        for name, controller in (("MPC", mpc.step), ("PI", _simc(tau, theta, lag, dt))):
            errors = _episode(plant, task, controller)[0] - SET_POINT
            start, load = (dt * np.abs(half).sum() for half in np.split(errors, 2))
            offset = errors[-steps // 8 :].mean()
            results.append(
                {"gain": factor, "by": name, "start": start, "load": load, "offset": offset, "peak": errors.max()}
            )
    return {"states": list(model.system.state), "results": results}


def _simc(tau: float, theta: float, lag: float, dt: float) -> Callable[[np.ndarray], np.ndarray]:
    """PI by the SIMC rules, with the half rule and τ_c = θ. It stops integrating at a limit."""
    tau, theta, integral = tau + lag / 2, theta + lag / 2 + dt / 2, np.zeros(1)
    gain, reset = tau / (2 * GAIN * theta), min(tau, 8 * theta)

    def step(reading: np.ndarray) -> np.ndarray:
        wanted = gain * (SET_POINT - reading) + integral
        integral[:] += gain * dt / reset * (SET_POINT - reading) * (0 <= wanted[0] <= 1)
        return np.clip(wanted, 0, 1)

    return step


def _episode(plant: krl.Model, task: krl.Task, step: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The true temperatures, the readings and the inputs."""
    env, rows = krl_envs.ModelEnv(plant, task, normalize=False), []
    reading = env.reset(seed=0)[0]
    for _ in range(task.steps):
        rows.append((env.state[0], reading[0], (u := step(reading))[0]))
        reading = env.step(u)[0]
    return np.transpose(rows)


def _cart(job: Row, quick: bool) -> Row:
    cart = krl.System(
        coordinates=["x"], inputs=["u"], lagrangian="m*x_dot**2/2", forces={"x": "u + d"}, parameters={"m": 1, "d": 0}
    )
    task = krl.Task(
        0.05,
        "(x - 1.5)**2 + 0.01*u**2",
        {"u": (-3, 3)},
        constraints=["abs(x) <= 1"],
        observations=["x"],
        noise={"x": RAIL_NOISE},
        start={"x": (-0.5, 0.5), "x_dot": (-0.5, 0.5)},
        steps=120,
    )
    plant = krl.Model(cart.with_values({"m": job["mass"], "d": job["force"]}))
    episodes = krl.play(krl.MPC(krl.Model(cart), task), plant, range(1 if quick else RAIL_EPISODES))
    x = np.array([episode.x[:, 0] for episode in episodes])
    return {"kept": int((np.abs(x).max(1) <= 1).sum()), "episodes": len(x), "gap": 1 - x[:, 60:].mean()}


def _arm(job: Row, quick: bool) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "arm.xml")).write_text(arm(6))
        system = krl.load_system(path)
    goal, torques = [0.8, 0.6, 0.9, -0.5, 0.6, 0.3], [100, 100, 60, 20, 20, 10]
    terms = [f"({q} - {angle})**2 + 0.02*{q}_dot**2" for q, angle in zip(system.coordinates, goal, strict=True)]
    task = krl.Task(
        0.01,
        " + ".join([*terms, *(f"1e-9*{u}_dot**2" for u in system.inputs)]),
        {u: (-most, most) for u, most in zip(system.inputs, torques, strict=True)},
        observations=system.coordinates,
        noise=dict.fromkeys(system.coordinates, 1e-4),
        start=dict.fromkeys(system.coordinates, (-0.3, 0.3)),
    )
    mpc = krl.MPC(krl.Model(system), task)
    episodes = krl.play(mpc, seeds=range(5))
    seconds, error = (
        np.array([each.planning for each in episodes]),
        max(np.abs(each.x[-1, :6] - goal).max() for each in episodes),
    )
    return {"horizon": mpc.horizon, "mean": seconds.mean(), "slowest": seconds.max(), "error": error}


def render(rows: list[Row]) -> str:
    lines = []
    for row in (row for row in rows if row["plant"] == "heater"):
        tau, theta, lag, noise, _ = HEATERS[row["heater"]]
        for gain in (0.8, 1.2):
            ours, pi = (
                {key: select(row["results"], key, gain=gain, by=by)[0] for key in ("start", "load", "offset", "peak")}
                for by in ("MPC", "PI")
            )
            ratios = ours["load"] / pi["load"], (ours["start"] + ours["load"]) / (pi["start"] + pi["load"])
            lines.append(
                [
                    f"{tau}, {theta}, {lag}",
                    noise,
                    gain,
                    f"{ours['offset']:+.3f}",
                    f"{ours['peak']:+.2f}",
                    *(f"{each:.2f}" for each in ratios),
                ]
            )
    header = ["time constant, dead time, lag [s]", "noise [K]", "gain factor", "offset [K]", "peak [K]"]
    text = (
        "**Heaters.** A first-order formula is fitted, with default settings, to a log of a heater that also has a "
        f"dead time and a lagging sensor. MPC then heats it from 20 to {SET_POINT} °C with a limit 1 K higher, after "
        f"its gain has changed by 20%. Halfway, a load worth {-LOAD} K of cooling sets in. The peer is a PI loop "
        "with anti-windup, tuned by the SIMC rules from the true constants of the log. The last columns are MPC's "
        "integrated absolute error over the PI loop's; over the whole run, most of it is the climb at full power.\n\n"
        + table([*header, "after the load", "whole run"], lines)
    )
    carts = [
        [row["mass"], row["force"], f"{row['kept']} of {row['episodes']}", row["gap"]]
        for row in rows
        if row["plant"] == "cart"
    ]
    text += (
        f"\n\n**A cart** is sent to 1.5 m on a rail that ends at 1 m. Only its position is read, with noise of "
        f"{RAIL_NOISE} m. The model has a mass of 1 kg, and no force but the input, of up to 3 N. "
        "An episode lasts 6 s.\n\n"
        + table(
            [
                "true mass [kg]",
                "unknown force [N]",
                "episodes on the rail",
                "mean distance from the end, once there [m]",
            ],
            carts,
        )
    )
    for row in (row for row in rows if row["plant"] == "arm"):
        text += (
            "\n\n**A six-joint arm** is moved to a pose from noisy angles alone, with a period of 10 ms. The default "
            f"horizon is {row['horizon']:.2g} s. Over five episodes a step, with its filter, takes "
            f"{1e3 * row['mean']:.2g} ms of processor time on average and {1e3 * row['slowest']:.2g} ms at the most. "
            f"After 2 s no joint is off by over {row['error']:.1g} rad."
        )
    return text
