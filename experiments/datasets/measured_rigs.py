"""Eight measured rigs, each with a textbook formula. With several outputs the score is their RMSEs' geometric mean."""

import numpy as np
import pandas as pd

from experiments.datasets.files import fetch
from experiments.datasets.trajectories import Benchmark
from krl_dynamics import Run


def _benchmark(train: list[Run], test: list[Run], outputs: tuple[str, ...], warmup: int) -> Benchmark:
    return Benchmark(train, {"test": test}, outputs, warmup, pooled=False)


def _numbers(name: str) -> np.ndarray:
    return pd.read_csv(fetch(name)).to_numpy()


def tclab() -> Benchmark:
    """APMonitor's board with two heaters [%] and two thermistors [°C]. The test is sampled more slowly."""
    train, test = (
        Run(rows[:, 0], dict(zip(("Q1", "Q2", "T1", "T2"), rows.T[1:], strict=False)))
        for rows in (_numbers(f"tclab/{part}.txt") for part in ("train", "test"))
    )
    return _benchmark([train], [test], ("T1", "T2"), 6)


def dryer() -> Benchmark:
    """DaISy's hair dryer: the heater's voltage u and the air's temperature y."""
    u, y = np.loadtxt(fetch("dryer/dryer.dat"), unpack=True)
    run = Run(0.08 * np.arange(len(u)), {"u": u, "y": y})
    return _benchmark([run[:500]], [run[500:]], ("y",), 10)


def ballbeam() -> Benchmark:
    """DaISy's ball on a beam: the beam's angle u and the ball's position x."""
    u, x = np.loadtxt(fetch("ballbeam/ballbeam.dat"), unpack=True)
    run = Run(0.1 * np.arange(len(u)), {"u": u, "x": x})
    return _benchmark([run[:500]], [run[first : first + 100] for first in range(500, 1000, 100)], ("x",), 20)


def battery() -> Benchmark:
    """CALCE's A123 cell on two drive cycles: current I [A], state of charge z, and voltage V."""
    t, _, current, voltage = _numbers("battery/A1-A123-Dynamics.csv").T
    charge = np.cumsum(current * np.diff(t, prepend=t[0])) / 3600

    def cycle(low: int, high: int) -> Run:
        full = low + int(charge[low:high].argmax())
        first = full + int(np.argmax(current[full:] < -0.05))
        z = 0.99 + (charge - charge[first - 1]) / 1.1
        return Run(t, {"I": current, "z": z, "V": voltage})[first : first + int(np.argmax(z[first:] < 0.1))]

    return _benchmark([cycle(0, 3000)], [cycle(17_000, 20_000)], ("V",), 30)


def building() -> Benchmark:
    """darkgreybox's building, by the hour: heating power Ph, and the air's temperature inside, Ti, and outside, Ta."""
    table = pd.read_csv(fetch("building/demo_data.csv"))
    run = Run(np.arange(len(table)), {name: table[name] for name in ("Ph", "Ti", "Ta")})
    return _benchmark([run[:672]], [run[624:]], ("Ti",), 48)


def ship() -> Benchmark:
    """SSPA's model of a tanker in two roll decays: the angle phi [rad]."""

    def decay(number: int) -> Run:
        table = pd.read_csv(fetch(f"ship/model_test_{number}.csv"))
        return Run(table["time"], {"phi": table["phi"]})[int(table["phi"].abs().argmax()) :: 5]

    return _benchmark([decay(21337)], [decay(21338)], ("phi",), 100)


def racecar() -> Benchmark:
    """Link Lab's racing car: speed vx and steering delta as inputs, and the lateral speed vy and yaw rate r."""
    rows = _numbers("racecar/Putnam_park2023_run4_2.csv")
    run = Run(rows[:, 0] - rows[0, 0], dict(zip(("vx", "vy", "delta", "r"), rows.T[[3, 4, 6, 7]], strict=True)))
    return _benchmark([run[4500:8500]], [run[8500:]], ("vy", "r"), 25)


def arm() -> Benchmark:
    """DFKI's two-link arm under feedback, at every fifth sample: angles q1 and q2, and the mean torques u1 and u2."""

    def trajectory(number: int) -> Run:
        rows = _numbers(f"arm/trajectory_0{number}.csv")
        rows = rows[: len(rows) // 5 * 5].reshape(-1, 5, rows.shape[1])
        (t, q1, q2), (u1, u2) = rows[:, 0, :3].T, rows[..., 13:15].mean(axis=1).T
        return Run(t, {"q1": q1, "q2": q2, "u1": u1, "u2": u2})

    return _benchmark([trajectory(number) for number in range(3)], [trajectory(3)], ("q1", "q2"), 20)
