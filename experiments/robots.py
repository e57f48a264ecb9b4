"""Robots from their files, beside MuJoCo: the accelerations, the time of a step, and identifying a loaded arm."""

import io
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib.metadata import distribution
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

import krl_dynamics as krl
from experiments import markdown
from experiments.datasets import arms
from experiments.registry import Row
from krl_dynamics.physics.base_parameters import base_parameters

TITLE = "Robots"

_GYMNASIUM = ("gymnasium", "gymnasium/envs/mujoco/assets/{}")
_EXAMPLES = ("example-robot-data", "cmeel.prefix/share/example-robot-data/robots/{}")
FILES = {
    "inverted_pendulum.xml": _GYMNASIUM,
    "inverted_double_pendulum.xml": _GYMNASIUM,
    "reacher.xml": _GYMNASIUM,
    "ur_description/urdf/ur5_robot.urdf": _EXAMPLES,
    "kinova_description/robots/kinova.urdf": _EXAMPLES,
    "xarm_description/urdf/xarm7.urdf": _EXAMPLES,
}
STATES, STEPS, BATCH, SECONDS = 200, 2000, 64, 10.0
JOINTS = {
    "plain": "",
    "with stops": 'range="-120 120"',
    "with dry friction": 'frictionloss="0.5"',
    "with both": 'range="-120 120" frictionloss="0.5"',
}
LARGE = 0.05  # A base parameter is scored if it is at least this share of the largest in the same unit.
PEER_WINDOW, PEER_ITERATIONS = 0.25, 50


def jobs(quick: bool) -> list[Row]:
    if quick:
        return [{"file": "inverted_pendulum.xml"}, {"rows": 1, "kind": "plain"}]
    speeds = [{"rows": rows, "kind": kind} for kind in JOINTS for rows in (1, BATCH)]
    fits = [{"fitter": fitter} for fitter in ("ours", "mujoco.sysid")]
    return [*({"file": name} for name in FILES), *speeds, *fits]


def run(job: Row, quick: bool) -> Row:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Contacts are left out")
        if "file" in job:
            package, place = FILES[job["file"]]
            return _accuracy(Path(str(distribution(package).locate_file(place.format(job["file"])))))
        if "rows" in job:
            return _speed(job["rows"], JOINTS[job["kind"]], *((2, 20) if quick else (7, STEPS)))
        return _identify(job["fitter"])


def render(rows: list[Row]) -> str:
    errors = [[f"`{Path(row['file']).name}`", row["joints"], row["error"]] for row in rows if "file" in row]
    times = [
        [row["kind"], row["rows"], row["ours"], row["mujoco"], row["mujoco"] / row["ours"]]
        for row in rows
        if "rows" in row
    ]
    fits = [
        [row["fitter"], row["seconds"], *(f"{row[key]:.1%}" for key in ("base", "damping", "friction"))]
        for row in rows
        if "fitter" in row
    ]
    return f"""
{markdown.table(["file", "joints", "largest difference from MuJoCo"], errors)}

The difference is in the accelerations at {STATES} random states and inputs, relative to the largest at each state,
with contacts, limits and dry friction off. The files are Gymnasium's and those of `example-robot-data`,
which comes with this package's `arms` extra.

{markdown.table(["joints", "trajectories", "ours [µs]", "MuJoCo [µs]", "MuJoCo's time over ours"], times)}

That is one RK4 step of one trajectory of a seven-joint arm, on one thread, through `krl.rollout` and `mujoco.rollout`.
Both record every step. The arm falls freely, and so hits its stops where it has them. We locate each impact and each
instant of sticking, one trajectory at a time; MuJoCo's constraints give a little instead.

{markdown.table(["fitter", "seconds", "worst base parameter", "worst damping", "worst dry friction"], fits)}

A six-joint arm is simulated in MuJoCo with a 2 kg payload, and with damping and dry friction that its file lacks.
The log is {SECONDS:g} s of angles, with a noise of {arms.NOISE:g} rad, and torques at {1 / arms.PERIOD:g} Hz under PD
control. Base parameters count if they are at least {LARGE:.0%} of the largest in their unit.
`krl.fit` has every parameter of every link free, and no residual. `mujoco.sysid` is told more:
only the last link's inertia and the losses are free. It gets windows of {PEER_WINDOW:g} s that start from the
smoothed angles, and runs until it converges.
"""


def _system(text: str) -> krl.System:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "arm.xml")).write_text(text)
        return krl.load_system(path)


def _accuracy(path: Path) -> Row:
    import mujoco

    system, root = krl.load_system(path), ElementTree.parse(path).getroot()
    for link in root.findall("link"):  # MuJoCo would look for a URDF's meshes.
        link[:] = link.findall("inertial")
    theirs = mujoco.MjModel.from_xml_string(ElementTree.tostring(root, encoding="unicode"))
    theirs.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    model = krl.Model(system.with_values({f"{name}_friction": 0 for name in system.coordinates}))
    order, data = [theirs.joint(name).id for name in system.coordinates], mujoco.MjData(theirs)
    rng = np.random.default_rng(0)
    q, v, u = (rng.uniform(-2, 2, (STATES, size)) for size in (theirs.nv, theirs.nv, len(system.inputs)))
    expected = np.zeros_like(q)
    for k in range(STATES):
        data.qpos[order], data.qvel[order] = q[k], v[k]
        data.ctrl, data.qfrc_applied[order] = (u[k], 0) if theirs.nu else (0, u[k])
        mujoco.mj_forward(theirs, data)
        expected[k] = data.qacc[order]
    x = model.state(**dict(zip([*system.coordinates, *system.velocities], [*q.T, *v.T], strict=True)))
    found = np.column_stack([model.observe(name, x, u=u) for name in system.accelerations])
    return {"joints": theirs.nv, "error": (np.abs(found - expected).max(1) / np.abs(expected).max(1)).max()}


def _speed(rows: int, attributes: str, joints: int, steps: int) -> Row:
    import mujoco
    from mujoco import rollout

    text = arms.arm(joints).replace("<joint ", f"<joint {attributes} ")
    theirs, model = mujoco.MjModel.from_xml_string(text), krl.Model(_system(text))
    data, dt = mujoco.MjData(theirs), theirs.opt.timestep
    q = np.random.default_rng(0).uniform(-1, 1, (rows, joints))
    x0, t = model.state(**dict(zip(model.system.coordinates, q.T, strict=True))), np.arange(steps + 1) * dt
    starts = np.c_[np.zeros(rows), q, np.zeros_like(q)]
    calls: dict[str, Callable[[], Any]] = {
        "ours": lambda: krl.rollout(model, x0, t, method="rk4", dt=dt).x[:, -1, :joints].numpy(),
        "mujoco": lambda: rollout.rollout(theirs, data, starts, nstep=steps)[0][:, -1, 1 : 1 + joints],
    }
    np.testing.assert_array_less(np.median(np.abs(calls["ours"]() - calls["mujoco"]())), 0.1 if attributes else 1e-7)
    seconds = [[_timed(call)[1] for call in calls.values()] for _ in range(5 if rows == 1 else 2)]
    return dict(zip(calls, 1e6 * np.min(seconds, axis=0) / (rows * steps), strict=True))


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return call(), time.process_time() - start


def _identify(fitter: str) -> Row:
    log, truth = arms.tracking_log(0, SECONDS), _system(arms.arm(6, loaded=True))
    fitted, seconds = _timed(lambda: _ours(log) if fitter == "ours" else _peer(log))
    base = base_parameters(truth)
    true, found = (base.at(np.array([*krl.Model(system).values.values()]))[0] for system in (truth, fitted))
    units = np.array(base.units)
    large = np.abs(true) >= LARGE * np.array([np.abs(true[units == unit]).max() for unit in units])
    errors = {"base": np.abs(found[large] / true[large] - 1).max()}
    for kind, sizes in (("damping", arms.DAMPING), ("friction", arms.FRICTION)):
        errors[kind] = np.abs([fitted.parameters[f"{q}_{kind}"].value for q in truth.coordinates] / sizes - 1).max()
    return {"seconds": seconds, **errors}


def _ours(log: krl.Run) -> krl.System:
    return krl.fit(_system(arms.arm(6)), log, "none", hold="zero").model.system


def _peer(log: krl.Run) -> krl.System:
    import mujoco
    from mujoco import sysid
    from scipy.signal import savgol_filter

    spec = mujoco.MjSpec.from_string(arms.arm(6))
    spec.option.timestep = arms.PERIOD
    model, free = spec.compile(), sysid.ParameterDict()
    free.add(
        sysid.body_inertia_param(spec, model, "link6", sysid.InertiaType.Pseudo, stretch_bound_mult=np.array([0.2, 5]))
    )
    for joint in (f"q{j + 1}" for j in range(6)):
        setters = {
            "damping": lambda s, p, name=joint: s.joint(name).damping.put(0, p.value[0]),
            "frictionloss": lambda s, p, name=joint: setattr(s.joint(name), "frictionloss", p.value[0]),
        }
        for kind, setter in setters.items():
            free.add(sysid.Parameter(f"{joint}_{kind}", nominal=0.1, min_value=0, max_value=20, modifier=setter))
    q, u = (np.column_stack([log[f"{stem}{j + 1}"] for j in range(6)]) for stem in "qu")
    smooth, v = (savgol_filter(q, 31, 5, deriv=order, delta=arms.PERIOD, axis=0) for order in (0, 1))
    size = round(PEER_WINDOW / arms.PERIOD)
    firsts, t = range(0, len(q) - size, size), np.arange(size) * arms.PERIOD
    windows = sysid.ModelSequences(
        "arm",
        spec,
        [str(k) for k in firsts],
        [sysid.create_initial_state(model, smooth[k], v[k], np.zeros(0)) for k in firsts],
        [sysid.TimeSeries(t, u[k : k + size]) for k in firsts],
        # MuJoCo stamps a step's sensors, which it reads at the start, with the time of its end.
        [sysid.TimeSeries.from_names(t[1:], q[k : k + size - 1], model) for k in firsts],
    )
    residual = sysid.build_residual_fn(models_sequences=[windows])
    with redirect_stdout(io.StringIO()):
        best, _ = sysid.optimize(free, residual, verbose=False, max_iters=PEER_ITERATIONS)
    return _system(sysid.apply_param_modifiers_spec(best, spec).to_xml())
