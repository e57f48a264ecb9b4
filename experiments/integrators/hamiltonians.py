"""gauss16 beside heyoka's Taylor method, on four Hamiltonians."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

import krl_dynamics as krl
from experiments.integrators.race import Solve, first_within, quickest, race
from experiments.registry import Row

DESCRIPTION = (
    "**Hamiltonians**, with `gauss16`, to a largest relative energy error over 1,001 outputs: Kepler's orbit at an "
    "eccentricity of 0.6 for 1,000 turns, Hénon–Heiles to t = 10,000, a chaotic double pendulum for 1,000 s, and the "
    "Sun with five outer planets on inclined orbits for 10,000 years."
)
TARGETS = (1e-8, 1e-12)
GRAVITY = 4 * np.pi**2  # In astronomical units, years and solar masses.
# Jupiter to Pluto, roughly: mass, semi-major axis, eccentricity, inclination [rad] and longitude of perihelion [rad].
PLANETS = np.array(
    [
        [9.55e-4, 5.20, 0.048, 0.023, 0.26],
        [2.86e-4, 9.54, 0.054, 0.043, 1.62],
        [4.37e-5, 19.19, 0.047, 0.013, 2.98],
        [5.15e-5, 30.07, 0.009, 0.031, 0.78],
        [7.4e-9, 39.48, 0.249, 0.299, 3.91],
    ]
)


class Problem(NamedTuple):
    """A Hamiltonian, and the same as heyoka's users would write it."""

    model: krl.Model
    x0: np.ndarray
    span: float
    step: float  # One that is too long for any target.
    peer: Callable[[Any], list]  # From the module, its equations.
    to_peer: Callable[[np.ndarray], np.ndarray] = np.array
    from_peer: Callable[[np.ndarray], np.ndarray] = np.array


def _model(hamiltonian: str, coordinates: list[str]) -> krl.Model:
    momenta = [f"p{name}" for name in coordinates]
    return krl.Model(krl.System(coordinates=coordinates, momenta=momenta, hamiltonian=hamiltonian))


def _kepler() -> Problem:
    def peer(hy: Any) -> list:
        x, y, px, py = hy.make_vars("x", "y", "px", "py")
        pull = (x**2 + y**2) ** -1.5
        return [(x, px), (y, py), (px, -x * pull), (py, -y * pull)]

    return Problem(
        _model("(px^2 + py^2)/2 - 1/sqrt(x^2 + y^2)", ["x", "y"]), np.array([0.4, 0, 0, 2]), 2000 * np.pi, 0.8, peer
    )


def _henon_heiles() -> Problem:
    def peer(hy: Any) -> list:
        x, y, px, py = hy.make_vars("x", "y", "px", "py")
        return [(x, px), (y, py), (px, -x - 2 * x * y), (py, y**2 - y - x**2)]

    model = _model("(px^2 + py^2 + x^2 + y^2)/2 + x^2*y - y^3/3", ["x", "y"])
    return Problem(model, np.array([0, 0.1, 0.45, 0.1]), 1e4, 3.4, peer)


def _double_pendulum() -> Problem:
    def peer(hy: Any) -> list:
        a, b, pa, pb = hy.make_vars("a", "b", "pa", "pb")
        sine, cosine = hy.sin(a - b), hy.cos(a - b)
        va, vb = (pa - pb * cosine) / (1 + sine**2), (2 * pb - pa * cosine) / (1 + sine**2)
        return [(a, va), (b, vb), (pa, -va * vb * sine - 2 * 9.81 * hy.sin(a)), (pb, va * vb * sine - 9.81 * hy.sin(b))]

    lagrangian = "a_dot^2 + b_dot^2/2 + a_dot*b_dot*cos(a - b) - 9.81*(3 - 2*cos(a) - cos(b))"
    model = krl.Model(krl.System(coordinates=["a", "b"], momenta=["pa", "pb"], lagrangian=lagrangian))
    return Problem(model, np.array([2.0, 2.0, 0, 0]), 1e3, 0.12, peer)


def _outer_planets() -> Problem:
    mass, axis, eccentricity, tilt, longitude = PLANETS.T
    outward = np.stack([np.cos(longitude), np.sin(longitude), 0 * tilt], 1)
    along = np.stack([-np.sin(longitude) * np.cos(tilt), np.cos(longitude) * np.cos(tilt), np.sin(tilt)], 1)
    q = np.r_[np.zeros((1, 3)), outward * (axis * (1 - eccentricity))[:, None]]
    p = along * (mass * np.sqrt(GRAVITY * (1 + eccentricity) / (axis * (1 - eccentricity))))[:, None]
    p, masses, bodies = np.r_[-p.sum(0, keepdims=True), p], [1.0, *mass.tolist()], range(6)
    terms = [f"(px{i}^2 + py{i}^2 + pz{i}^2)*{0.5 / masses[i]}" for i in bodies]
    for i, j in combinations(bodies, 2):
        terms.append(f"-{GRAVITY * masses[i] * masses[j]}/sqrt((x{i} - x{j})^2 + (y{i} - y{j})^2 + (z{i} - z{j})^2)")
    units = np.stack([np.ones(6), masses])[..., None]
    return Problem(
        _model(" + ".join(terms), [f"{axis}{i}" for i in bodies for axis in "xyz"]),
        np.r_[q.ravel(), p.ravel()],
        1e4,
        10.0,
        lambda hy: hy.model.nbody(6, masses=masses, Gconst=GRAVITY),
        lambda x: (x.reshape(2, 6, 3) / units).swapaxes(0, 1).ravel(),
        lambda y: (y.reshape(-1, 6, 2, 3).swapaxes(1, 2) * units).reshape(len(y), -1),
    )


PROBLEMS = {
    "Kepler": _kepler,
    "Hénon–Heiles": _henon_heiles,
    "double pendulum": _double_pendulum,
    "outer planets": _outer_planets,
}


def cases(quick: bool) -> list[str]:
    return list(PROBLEMS)[: 1 if quick else None]


def taylor(equations: list, x0: np.ndarray, t: np.ndarray, tolerance: float, **options: Any) -> Solve:
    """heyoka's integrator, compiled for that tolerance."""
    import heyoka

    integrator = heyoka.taylor_adaptive(equations, x0, tol=tolerance, fast_math=True, **options)

    def solve() -> np.ndarray:
        integrator.time, integrator.state[:] = 0, x0
        return integrator.propagate_grid(t)[-1]

    return solve


def run(case: str, quick: bool) -> list[Row]:
    import heyoka

    problem = PROBLEMS[case]()
    model, t = problem.model, np.linspace(0, problem.span, 1001)[: 4 if quick else None]

    def error(x: Any) -> float:
        return float((model.energy(x) / model.energy(problem.x0) - 1).abs().max())

    def gauss(rtol: float) -> Iterator[Solve]:
        for steps in np.unique(np.ceil(t[1] / problem.step * 1.07 ** np.arange(40))):
            options = {"method": "gauss16", "dt": t[1] / steps, "rtol": rtol, "on_failure": "flag"}
            yield lambda options=options: krl.rollout(model, problem.x0, t, **options).x

    peer = cache(partial(taylor, problem.peer(heyoka), problem.to_peer(problem.x0), t))
    results = []
    for target in TARGETS[: 1 if quick else None]:
        ours = quickest(first_within(gauss(target * share), error, target) for share in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6))
        # heyoka's order, and so its work, changes with every factor of e² in the tolerance.
        settings = (peer(tolerance) for tolerance in target * np.exp(-2.0 * np.arange(8)) if tolerance > 1e-18)
        theirs = first_within(settings, lambda y: error(problem.from_peer(y)), target)
        results.append(race({"krl": ours, "heyoka": theirs}, target, 0.0 if quick else 1.0))
    return results
