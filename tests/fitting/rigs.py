"""Logs simulated by SciPy from equations written by hand, and the formulas that are fitted to them."""

import numpy as np
from scipy.integrate import odeint
from scipy.interpolate import make_interp_spline

import krl_dynamics as krl

K, C, NOISE = 9.0, 0.2, 2e-3
MECHANICS = {"name": "rig", "coordinates": ["q"], "momenta": ["p"]}


def pendulum(**parameters):
    parameters = {"k": 7.0, "c": {"value": 0.05, "min": 0}} | parameters
    energy = "p**2/2 + k*(1 - cos(q))"
    return krl.System(**MECHANICS, angles=["q"], hamiltonian=energy, forces={"q": "-c*q_dot"}, parameters=parameters)


def frictionless():
    return krl.System(**MECHANICS, angles=["q"], hamiltonian="p**2/2 + k*(1 - cos(q))", parameters={"k": 7.0})


def viscous(t, q, v):
    return -K * np.sin(q) - C * v


def drag(t, q, v):
    return -K * np.sin(q) - 0.1 * v * abs(v)


def motion(rates, start, t):
    return odeint(rates, start, t, tfirst=True, rtol=1e-10, atol=1e-12, mxstep=10**5)


def noisy(values, size=NOISE, seed=0):
    return values + size * np.random.default_rng(seed).normal(size=np.shape(values))


def swing(force=viscous, start=(1.5, 0.0), t=None, noise=NOISE, seed=0):
    """A run of the coordinate alone, by default 15 s at 20 Hz."""
    t = np.arange(300) / 20 if t is None else t
    return krl.Run(t, {"q": noisy(motion(lambda t, x: [x[1], force(t, *x)], start, t)[:, 0], noise, seed)})


def driven(hold, count=300, seed=0):
    """A spring with k = K, c = 1 and b = 4, whose random input follows a hold between samples."""
    t, u = np.arange(count) / 10, np.random.default_rng(seed).normal(size=count)
    curve, states = make_interp_spline(t, u, k={"zero": 0, "linear": 1, "cubic": 3}[hold]), [np.zeros(2)]
    for i in range(count - 1):
        s = np.linspace(0, 0.1 - 1e-12, 4)
        terms = np.polyfit(s, curve(t[i] + s), 3)
        rates = lambda s, x, a=terms: [x[1], 4 * (((a[0] * s + a[1]) * s + a[2]) * s + a[3]) - K * x[0] - x[1]]  # noqa: E731
        states.append(odeint(rates, states[-1], [0, 0.1], tfirst=True)[-1])
    return krl.Run(t, {"q": noisy(np.array(states)[:, 0], 2e-4, seed + 1), "u": u})


def fit(system, runs, residual="none", **options):
    """`krl.fit` without the extras that most tests do not look at."""
    return krl.fit(system, runs, residual, **{"baseline": False, "starts": 1} | options)


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))
