import numpy as np
import scipy.linalg

from krl_dynamics.base.graph import Program, variables
from krl_dynamics.estimation import kalman


def test_a_random_force_on_a_mass_gives_the_closed_form_covariance():
    P, dt = np.zeros((2, 2)), 0.3
    kalman.predict(P, np.array([[1, dt], [0, 1.0]]), np.array([0, 2.0]), dt, np.empty((2, 2)))
    np.testing.assert_allclose(P, 2 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]))


def test_the_filter_settles_on_the_solution_of_the_riccati_equation():
    generator = np.random.default_rng(0)
    A, H, q, r = generator.normal(size=(3, 3)), generator.normal(size=(2, 3)), np.array([0.1, 0, 2.0]), [0.5, 0.02]
    P, Q, work = np.eye(3), np.zeros((3, 3)), np.empty((3, 3))
    kalman.predict(Q, A, q, 0.1, work)
    for _ in range(200):
        for h, variance in zip(H, r, strict=True):
            kalman.update(np.zeros(3), P, h, 0.0, variance, np.empty(3))
        kalman.predict(P, A, q, 0.1, work)
    np.testing.assert_allclose(P, scipy.linalg.solve_discrete_are(A.T, H.T, Q, np.diag(r)), rtol=1e-8)


def test_an_update_on_graph_nodes_gives_the_posterior_of_two_normals():
    names = variables("v", 4)
    x, P = np.array(names[:1]), np.array([names[1:2]])
    kalman.update.py_func(x, P, np.ones(1), names[2] - x[0], names[3], np.empty(1, object))
    np.testing.assert_allclose(Program(names, [x[0], P[0, 0]])(1.0, 3.0, 5.0, 1.0), [4.0, 0.75])
