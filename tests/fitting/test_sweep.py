import numpy as np
import pytest
import torch
from torch import nn

import krl_dynamics as krl
from krl_dynamics.dynamics.residuals import STRUCTURES
from krl_dynamics.fitting import lockstep
from krl_dynamics.fitting.record import make_record
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.unknowns import Layout
from krl_dynamics.fitting.windows import Windows

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ARM = {
    "name": "arm",
    "coordinates": ["q"],
    "angles": ["q"],
    "inputs": ["u"],
    "lagrangian": "m*(2 + cos(q))*q_dot**2/2 + k*cos(q)",
    "forces": {"q": "u + sin(3*t) - c*q_dot"},
    "outputs": {"felt": "q_ddot + zero"},
    "parameters": {"m": 1.2, "k": 9.0, "c": {"value": 0.3, "per_run": True}, "zero": 0.1},
}
WINDOWS, STARTS = Windows.of([(0, 12), (12, 30), (33, 50)]), np.array([[0.5, 1.0], [-1.0, 0.3], [2.0, -1.0]])


def trial_of(model, hold="cubic", dt=0.03, channels=("q", "felt")):
    """Two runs with uneven times, and holes in the measurements."""
    generator, runs = np.random.default_rng(0), []
    for count in (30, 20):
        values = {
            name: np.where(generator.random(count) < 0.2, np.nan, generator.normal(size=count) / 4) for name in channels
        }
        runs.append(
            krl.Run(np.cumsum(generator.uniform(0.02, 0.1, count)), {**values, "u": generator.normal(size=count)})
        )
    return Trial.of(model, make_record(model.system, runs, hold), dt)


def slopes_and_differences(trial):
    layout = Layout(trial)
    parts = trial.map(lambda part: part, WINDOWS, STARTS, layout.unknowns)
    found = np.zeros((sum(len(part.jacobian) for part in parts), 2 + layout.size))
    row = 0
    for part in parts:
        columns = np.r_[0, 1, 2 + layout.columns[trial.record.run_of[part.windows.first[0]]]]
        found[row : (row := row + len(part.jacobian)), columns] = part.jacobian

    def errors(change):
        moved = layout.assign(trial, layout.vector(trial) + change[2:])
        return moved.simulate(WINDOWS, STARTS + change[:2]).errors.ravel()

    return found, np.column_stack([errors(step) - errors(-step) for step in 1e-6 * np.eye(found.shape[1])]) / 2e-6


@pytest.mark.parametrize("structure", STRUCTURES)
def test_derivatives_match_differences(scrambled, structure):
    found, expected = slopes_and_differences(trial_of(scrambled(krl.System(**ARM), structure, (3,), size=0.1)))
    assert np.abs(expected).max(axis=0).min() > 1e-5 or structure in ("conservative", "hamiltonian", "dissipative")
    np.testing.assert_allclose(found, expected, atol=1e-6)  # Round-off in a difference is about 1e-8.


def test_derivatives_hold_across_dry_friction():
    system = krl.System(**ARM | {"forces": {"q": "u/10 - c*sign(q_dot)"}})
    trial = trial_of(krl.Model(system), dt=0.01, channels=("q",))
    speeds = trial.simulate(WINDOWS, STARTS).seen[:, -1]
    assert speeds[0] > 0 > speeds[11]
    np.testing.assert_allclose(*slopes_and_differences(trial), atol=1e-5)


@pytest.mark.parametrize("hold", ["zero", "linear", "cubic"])
def test_a_window_is_a_rollout(scrambled, hold):
    model = scrambled(krl.System(**ARM), "dissipative", (3,), size=0.1)
    trial = trial_of(model, hold)
    seen = trial.simulate(Windows.of([(0, 30)]), STARTS[:1]).seen
    t, u = trial.record.t[:30], trial.record.u[:30]
    path = krl.rollout(model, model.state(q=0.5, q_dot=1.0), t, u, "rk4", trial.dt, "torch", hold=hold)
    np.testing.assert_allclose(seen, np.column_stack([path[name] for name in ("q", "felt", "q", "q_dot")]), atol=1e-11)


def test_the_torch_sweep_agrees_with_the_compiled_one(scrambled):
    system = krl.System(**ARM | {"forces": {"q": "u - c*sign(q_dot)"}})
    built_in = scrambled(system, "force", (3,))
    own = krl.Model(system, "force", sees=built_in.features, network=built_in.residual.force)
    emphasis = np.random.default_rng(0).uniform(1, 2, (50, 2))
    for unknowns in (None, ((), ())):
        compiled, stepped = (
            trial_of(model).map(lambda part: part, WINDOWS, STARTS, unknowns, np.array([2.0, 0.5]), emphasis)
            for model in (built_in, own)
        )
        for name in ("seen", "errors", "squares", "jacobian", "local"):
            expected = np.concatenate([getattr(part, name) for part in compiled])
            # One-sided differences are good to about a nudge times the curvature.
            tolerance = 1e3 * lockstep.NUDGE if name in ("jacobian", "local") else 1e-10
            np.testing.assert_allclose(getattr(stepped[0], name), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("module", [False, True])
def test_a_window_that_blows_up_leaves_the_others_alone(module):
    system = krl.System(name="blast", rates={"x": "a*x**2"}, parameters={"a": 1.0})
    silent = nn.utils.skip_init(nn.Linear, 1, 1, bias=False)
    torch.nn.init.zeros_(silent.weight)
    t = np.linspace(0, 3, 60)
    trial = Trial.of(
        krl.Model(system, silent if module else "none"), make_record(system, [krl.Run(t, {"x": t})], "zero"), 0.02
    )
    result = trial.simulate(Windows.of([(0, 30), (30, 60)]), np.array([[5.0], [-1.0]]))
    assert np.isinf(result.squares[0]).all()
    np.testing.assert_allclose(result.seen[30:, 0], -1 / (1 + t[:30]), rtol=1e-7)
