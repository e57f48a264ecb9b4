"""Measured trajectories. The score is free-run RMSE after a warm-up, whose outputs the model may see."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.io

from experiments.datasets.files import fetch
from krl_dynamics import Run

_ARMS = {1: "Single", 2: "Double"}


@dataclass(frozen=True, eq=False)
class Benchmark:
    """Runs to train on, and named sets of runs to test on."""

    train: list[Run]
    tests: dict[str, list[Run]]
    outputs: tuple[str, ...]
    warmup: int  # The first samples of each test run, which are not scored.
    pooled: bool = True  # Whether the outputs' errors are pooled, or else their RMSEs' geometric mean is taken.

    def score(self, predict: Callable) -> dict[str, float]:
        """The RMSE on each test, pooled over its runs.

        Args:
            predict: From a run to its predicted outputs by name. It gets the outputs of the warm-up only.
        """
        scores = {}
        for name, runs in self.tests.items():
            squares = np.mean(np.hstack([self._errors(predict, run) for run in runs]) ** 2, axis=1)
            scores[name] = float(np.sqrt(squares.mean() if self.pooled else np.exp(np.log(squares).mean())))
        return scores

    def _errors(self, predict: Callable, run: Run) -> np.ndarray:
        late = np.arange(len(run)) >= self.warmup
        masked = {name: np.where(late, np.nan, run[name]) for name in self.outputs}
        predicted = predict(Run(run.t, run.channels | masked, run.name))
        return np.stack([(np.asarray(predicted[name]) - run[name])[late] for name in self.outputs])


def encoder_pendulum() -> Benchmark:
    """A free swing at 100 Hz, angle q [rad], in blocks of 10 s that train and test by turns."""
    t, q = np.loadtxt(fetch("lab/encoder_pendulum.csv"), delimiter=",", skiprows=1, max_rows=14_000, unpack=True)
    run = Run(t, {"q": q})
    blocks = [run[start : start + 1000] for start in range(0, len(run), 1000)]
    return Benchmark(blocks[::2], {"test": blocks[1::2]}, ("q",), 100)


def silverbox() -> Benchmark:
    """An electronic Duffing oscillator (Wigren and Schoukens, 2013): input u and output q [V]."""
    file = scipy.io.loadmat(fetch("silverbox/SNLS80mV.mat"), squeeze_me=True)
    run = Run(np.arange(len(file["V1"])) / 610.35, {"u": file["V1"], "q": file["V2"]})
    tests = {"multisine": run[105712:127400], "arrow": run[100:40575], "arrow, no extrapolation": run[100:32100]}
    return Benchmark([run[40650:105712]], {name: [test] for name, test in tests.items()}, ("q",), 50)


def emps() -> Benchmark:
    """A positioning stage under feedback (Janot, Gautier and Brunot, 2019): input u [V], position q [m]."""
    files = [scipy.io.loadmat(fetch(f"emps/{name}.mat"), squeeze_me=True) for name in ("DATA_EMPS", "DATA_EMPS_PULSES")]
    train, test = (Run(file["t"], {"u": file["vir"], "q": file["qm"]}) for file in files)
    return Benchmark([train], {"test": [test]}, ("q",), 20)


def cascaded_tanks() -> Benchmark:
    """Two tanks and a pump (Schoukens, Mattsson, Wigren and Noël, 2016): input u, and the lower level x2 [V]."""
    table = pd.read_csv(fetch("cascaded_tanks/dataBenchmark.csv"))
    t = 4.0 * np.arange(len(table))
    train, test = (Run(t, {"u": table[f"u{part}"], "x2": table[f"y{part}"]}) for part in ("Est", "Val"))
    return Benchmark([train], {"test": [test]}, ("x2",), 50)


def multiarm_pendulum(arms: int) -> Benchmark:
    """Kaheman et al.'s pendulum with 1 arm (q) or 2 (q1, q2): absolute angles [rad] at 1 kHz; hanging is π."""
    file = scipy.io.loadmat(fetch(f"multiarm_pendulum/{_ARMS[arms]}PendulumDataForParameterEstimation.mat"))
    names = ("q",) if arms == 1 else ("q1", "q2")

    def runs(part: str) -> list[Run]:
        pieces = zip(file[f"Time_{part}"].ravel(), file[f"Y_{part}"].ravel(), strict=True)
        return [Run(t.ravel(), dict(zip(names, y[:arms], strict=True))) for t, y in pieces]

    return Benchmark(runs("id"), {"test": runs("vad")}, names, 100)


def multiarm_parameters(arms: int) -> dict[str, float]:
    """The parameters that Kaheman et al. fitted, in SI units."""
    file = scipy.io.loadmat(fetch(f"multiarm_pendulum/EstimatedParameters_{_ARMS[arms]}Pendulum.mat"))
    names = "a1 m1 I1 k1 g" if arms == 1 else "m1 m2 a1 a2 L1 I1 I2 k1 k2 g"
    return dict(zip(names.split(), file["EstimatedParameters"].ravel().tolist(), strict=True))


def dfki_pendulum(log: str = "sysid") -> Run:
    """DFKI's motor-driven pendulum: q [rad], q_dot and torque u [N m]. `log` is sysid, ilqr or energy_shaping."""
    table = pd.read_csv(fetch(f"dfki_pendulum/{log}_measured.csv"))
    return Run(table["time"], {"q": table["position"], "q_dot": table["velocity"], "u": table["torque"]}, log)


def schmidt_lipson(rig: str = "pendulum") -> Run:
    """The real "pendulum" or "spring" of Schmidt and Lipson (2009): position q and velocity q_dot."""
    stem = {"pendulum": "pend", "spring": "linear"}[rig]
    _, t, q, q_dot = np.loadtxt(fetch(f"schmidt_lipson/real_{stem}_h_1.txt"), comments="%", unpack=True)
    return Run(t, {"q": q, "q_dot": q_dot}, rig)
