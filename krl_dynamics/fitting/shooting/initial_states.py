"""Where each window starts: a first guess from the measurements, and its refinement by simulation."""

import numpy as np

from krl_dynamics.fitting.data.smoothing import LocalPolynomials
from krl_dynamics.fitting.data.windows import Windows
from krl_dynamics.fitting.shooting.chart import point_names
from krl_dynamics.fitting.shooting.iterate import FREE, STARTS_ALONE, Iterate, Pass, Weighting

WIDE, AT_REST = 3.0, 0.2  # The prior of a free start, and of a new lag's distance from rest, in ranges of the state.
CANDIDATES = 8  # Guesses for a state that the measurements do not give directly.


def with_known(iterate: Iterate, windows: Windows, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts with what the runs know of them, and a mask of those entries."""
    record, system, n = iterate.record, iterate.model.system, len(iterate.model.system.coordinates)
    starts, known, runs = np.array(starts), np.zeros(starts.shape, bool), record.run_of[windows.first]
    for i in np.flatnonzero(windows.first == record.edges[runs]) if any(record.known) else ():
        given, at = record.known[runs[i]], windows.first[[i]]
        point = np.nan_to_num(starts[[i]])
        x = iterate.states_at(at, point)
        for name in given.keys() & system.state:
            x[0, system.state.index(name)], known[i, system.state.index(name)] = given[name], True
        starts[i, known[i]] = iterate.points_at(at, x)[0, known[i]]
        for name in given.keys() & system.velocities:
            starts[i, n + system.velocities.index(name)], known[i, n + system.velocities.index(name)] = (
                given[name],
                True,
            )
    return starts, known


def start_prior(
    iterate: Iterate, windows: Windows, starts: np.ndarray, informed: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of each start, shape (windows, state). That of a known entry is zero.

    A lag or a memory is expected at rest. Any other state is all but free, unless the prior is `informed`, as for a
    prediction: an unmeasured one is then expected where the fitted model has been.
    """
    model, (centre, known) = iterate.model, with_known(iterate, windows, starts)
    names, resting = point_names(model.equations), list(model.equations.rest)
    with np.errstate(all="ignore"):
        motion = iterate.motion if np.isfinite(iterate.points[windows.first]).any() else starts
        low, high = np.array(
            [model.region.get(name, (own.min(), own.max())) for name, own in zip(names, motion.T, strict=True)]
        ).T
        size, span = np.abs(motion).max(axis=0), np.maximum(high - low, np.ptp(motion, axis=0))
        width = WIDE * np.where(span > 1e-9 * size, span, np.where(size > 0, size, 1.0))
    if resting:  # As far from rest as each gets in the fitted motion.
        fitted = model.posterior.unrest if model.posterior else dict(zip(names, unrest(iterate), strict=True))
        width[resting] = [fitted.get(names[i]) or AT_REST * width[i] / WIDE for i in resting]
    centre[:, resting] *= known[:, resting]
    for i, name in enumerate(names if informed else ()):
        if i not in resting and low[i] < high[i] and name not in (*model.system.angles, *iterate.record.channels):
            centre[:, i], width[i] = np.where(known[:, i], centre[:, i], (low[i] + high[i]) / 2), span[i] / 2
    return centre, np.where(known, 0, np.nan_to_num(width, nan=1.0))


def unrest(iterate: Iterate) -> np.ndarray:
    """The root mean square of each entry of the fitted points: for a lag or a memory, its distance from rest."""
    points = iterate.points[iterate.typical_samples()]
    return np.sqrt(np.sum(points**2, axis=0) / max(len(points), 1))


def smoothed_points(iterate: Iterate, curves: LocalPolynomials, samples: np.ndarray, bounds: Windows) -> np.ndarray:
    """The chart's point and its rate, shape (2, samples, state), from measurements in `bounds`; NaN if unmeasured."""
    system, channels = iterate.model.system, iterate.record.channels
    smooth = {name: curves.at(i, samples, bounds.first, bounds.last) for i, name in enumerate(channels)}
    result = np.full((2, len(samples), iterate.states), np.nan)
    n = len(system.coordinates)
    for i, name in enumerate(point_names(iterate.model.equations)):
        if n <= i < 2 * n and system.coordinates[i - n] in smooth:
            result[:, :, i] = smooth[system.coordinates[i - n]][1:]
        if name in smooth:
            result[:, :, i] = np.where(np.isnan(smooth[name][:2]), result[:, :, i], smooth[name][:2])
    result[..., list(iterate.model.equations.rest)] = 0
    return result


def first_guess(iterate: Iterate, curves: LocalPolynomials, windows: Windows, timescale: float) -> np.ndarray:
    """Starts, shape (windows, state), that use no measurement outside their own window."""
    guess = smoothed_points(iterate, curves, windows.first, windows)[0]
    guess, _ = with_known(iterate, windows, guess)
    if np.isnan(guess).any():
        guess = _search(iterate, opening(iterate, windows, 4 * timescale), guess, timescale)
    length = 4 * timescale
    while length < windows.durations(iterate.record).max():  # A long window alone has many false minima.
        guess = refine(iterate, opening(iterate, windows, length), guess, 4)[0]
        length *= 4
    return guess


def refine(
    iterate: Iterate, windows: Windows, starts: np.ndarray, iterations: int = 12, weighting: Weighting = FREE
) -> tuple[np.ndarray, np.ndarray]:
    """The starts that fit best with the model held still, and their costs. Each window has its own damping."""
    n = iterate.states

    def measure(chosen: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def reduce(part: Pass) -> tuple[np.ndarray, np.ndarray]:
            sound = np.isfinite(part.local).all(axis=(1, 2))
            return np.where(sound, part.squares.sum(axis=1), np.inf), part.local

        costs, blocks = zip(
            *iterate.map(reduce, windows[chosen], points, STARTS_ALONE, weighting, 1 / iterate.sigma), strict=True
        )
        free = ~known[chosen]
        local = np.concatenate(blocks)
        return np.concatenate(costs), np.where(free[..., None] & np.c_[free, [True] * len(free)][:, None], local, 0)

    starts, known = with_known(iterate, windows, starts)
    known[:, list(iterate.model.equations.rest)] = True  # Only a fit, which has their prior, moves these.
    cost, local = measure(np.arange(len(windows)), starts)
    damping, active = np.full(len(windows), 1e-5), np.flatnonzero(np.isfinite(cost))
    for _ in range(iterations):
        curvature, slope = local[active, :, :n], local[active, :, n:]
        diagonal = np.einsum("wii->wi", curvature)
        extra = np.where(diagonal > 1e-200, damping[active, None] * diagonal, 1.0)
        step = -np.linalg.solve(curvature + extra[..., None] * np.eye(n), slope)[..., 0]
        promising = -(step * slope[..., 0]).sum(axis=1) > 1e-4 * cost[active]
        active, step = active[promising], step[promising]
        if not len(active):
            break
        new_cost, new_local = measure(active, starts[active] + step)
        better = new_cost < cost[active]
        moved = active[better]
        starts[moved] += step[better]
        cost[moved], local[moved] = new_cost[better], new_local[better]
        damping[active] = np.where(
            better, np.maximum(damping[active] / 30, 1e-12), np.maximum(30 * damping[active], 1e-2)
        )
    return starts, cost


def opening(iterate: Iterate, windows: Windows, length: float) -> Windows:
    """The first `length` seconds of each window, but enough samples to settle a state."""
    record = iterate.record
    share = length / np.maximum(windows.durations(record), length)
    least = record.measured[
        np.minimum(np.searchsorted(record.measured, windows.first) + 3 * iterate.states, len(record.measured) - 1)
    ]
    return Windows(
        windows.first,
        np.minimum(windows.last, np.maximum(windows.first + (share * windows.sizes).astype(int), least + 1)),
    )


def _search(iterate: Iterate, windows: Windows, guess: np.ndarray, timescale: float) -> np.ndarray:
    """Fill what the measurements do not give by trying several values in each window."""
    model, hidden = iterate.model, np.isnan(guess)
    known = iterate.points[iterate.fitted]
    generator = np.random.default_rng(0)
    size = np.sqrt(np.nanmean(iterate.record.y**2)) or 1.0
    if len(known):
        choices = [known.mean(axis=0), *known[generator.integers(len(known), size=CANDIDATES - 1)]]
    elif model.region:
        low, high = np.array([model.region[name] for name in point_names(model.equations)]).T
        choices = [(low + high) / 2, *generator.uniform(low, high, (CANDIDATES - 1, len(low)))]
    elif model.system.mechanical:
        reach = np.array([1.5 if name in model.system.angles else size for name in model.system.coordinates])
        reach = np.r_[reach, reach / timescale, np.zeros(len(model.system.added))]
        choices = [0.1 * reach, *(generator.normal(size=(CANDIDATES - 1, iterate.states)) * reach)]
    else:
        choices = [np.full(iterate.states, value) for value in (size, 1.0, 0.0, size / 10, 10 * size, -size)]
    best, least = np.where(hidden, choices[0], guess), np.full(len(windows), np.inf)
    for choice in choices:
        starts, cost = refine(iterate, windows, np.where(hidden, choice, guess), 10)
        better = cost < 0.8 * least  # Where the data cannot tell, the earlier and plainer guess stays.
        best[better], least[better] = starts[better], cost[better]
    return best


def is_hidden(iterate: Iterate) -> bool:
    """Whether some coordinate, or some state of a rates system, has no measurements of its own."""
    system = iterate.model.system
    return not set(system.coordinates or system.state[: system.essential]) <= set(iterate.record.channels)
