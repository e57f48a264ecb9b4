"""How far the reading of a measured input may jump in one period, and still be believed at once."""

import numpy as np
from scipy.linalg import expm

from krl_dynamics.control.estimating.sensors import Sensors
from krl_dynamics.control.probe import HUGE


def leaps(sensors: Sensors) -> np.ndarray:
    """Shape (measured,): the jump that would move the sensors twice as far as the controlled inputs' whole ranges can.

    No model says how fast such an input changes. But a larger load could not be countered, so little is lost by
    waiting for it to be confirmed. The effects are the peaks of the linearised step responses, in units of the noise.
    """
    probe, problem = sensors.probe, sensors.probe.problem
    field, task, n, m = problem.field, problem.task, len(problem.field.x), len(problem.u)
    if not task.measured or not sensors.names:
        return np.full(len(task.measured), HUGE)
    arguments = [*field.x, *problem.u, *problem.references, field.t, *field.theta]
    nodes = problem.steady([*field.rates, *sensors.nodes])
    references, spans = problem.reference_at(np.zeros(1))[0], problem.high - problem.low
    point = np.concatenate([probe.starts[0], problem.low + spans / 2, references, [0.0], problem.theta])
    sizes = np.concatenate([probe.spread, spans, np.abs(references)])
    linear = problem.compile(("responses", *sensors.names), lambda: (arguments, nodes))
    slopes = np.nan_to_num(linear.slopes(point, np.arange(len(sizes)), np.where(sizes > 0, sizes, 1))[1])
    generator, read = np.pad(slopes[:n], ((0, len(sizes) - n), (0, 0))), slopes[n:] / sensors.variance[:, None] ** 0.5
    times = np.geomspace(task.dt, max(min(probe.period, task.steps * task.dt), task.dt), 8)
    with np.errstate(all="ignore"):
        effects = np.linalg.norm(read @ expm(times[:, None, None] * generator), axis=1).max(0)
        jumps = 2 * (effects[n : n + m] @ spans) / effects[-len(task.measured) :]
    return np.where((jumps > 0) & (jumps < HUGE), jumps, HUGE)
