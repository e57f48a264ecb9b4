"""The usual way to calibrate a pendulum with CasADi: multiple shooting, and SciPy's least squares on its Jacobian."""

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import savgol_filter


def calibrated(t: np.ndarray, angle: np.ndarray, guess: tuple[float, float], window: int) -> np.ndarray:
    """k and c in q'' = -k sin q - c q', with a start fitted for each window. The samples must be evenly spaced."""
    import casadi

    dt, count = t[1] - t[0], len(t) // window
    x, theta = casadi.SX.sym("x", 2), casadi.SX.sym("theta", 2)
    rate = casadi.Function("rate", [x, theta], [casadi.vertcat(x[1], -theta[0] * casadi.sin(x[0]) - theta[1] * x[1])])
    k1 = rate(x, theta)
    k2 = rate(x + dt / 2 * k1, theta)
    k3 = rate(x + dt / 2 * k2, theta)
    following = x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + rate(x + dt * k3, theta))
    shoot = casadi.Function("step", [x, theta], [following, x[0]]).mapaccum(window).expand().map(count)
    unknowns = casadi.MX.sym("unknowns", 2 + 2 * count)
    errors = shoot(casadi.reshape(unknowns[2:], 2, count), casadi.repmat(unknowns[:2], 1, window * count))[1].T
    errors -= angle[: window * count]
    residuals = casadi.Function("residuals", [unknowns], [errors])
    jacobian = casadi.Function("jacobian", [unknowns], [casadi.jacobian(errors, unknowns)])
    starts = np.column_stack([savgol_filter(angle, 21, 4, order, dt)[::window][:count] for order in (0, 1)])
    return least_squares(
        lambda z: residuals(z).full().ravel(), np.r_[guess, starts.ravel()], lambda z: jacobian(z).full(), method="lm"
    ).x[:2]
