"""Sketches, animations and the audit's figure, judged by what they show."""

import numpy as np
import pytest
from PIL import Image

import krl_dynamics as krl
from krl_dynamics.physics.catalogue import system_names
from krl_dynamics.report.energy import audit_caption, audit_figure
from krl_dynamics.report.sketch import Sketch

BODY = [0x16, 0x68, 0xC1]


def body_at(picture):
    """The middle of the blue pixels, in picture widths rightwards and upwards from the centre."""
    down, right = np.nonzero(np.abs(np.asarray(picture, dtype=int) - BODY).max(-1) < 12)
    return np.array([right.mean(), -down.mean()]) / len(picture) - [0.5, -0.5]


@pytest.mark.parametrize("drawing", [None, {}], ids=["drawn", "dial"])
def test_a_pendulum_hangs_down_and_turns_anticlockwise(drawing):
    system = krl.load_system("pendulum")
    states = [[angle, 0] for angle in np.arange(4) * np.pi / 2]
    sketch = Sketch(krl.Model(system if drawing is None else system.replace(drawing=drawing)), states, 200)
    places = np.array([body_at(sketch.frame(x)) for x in states])
    assert (places - places.mean(0)) / 0.38 == pytest.approx(np.array([[0, -1], [1, 0], [0, 1], [-1, 0]]), abs=0.12)


@pytest.mark.parametrize("name", system_names())
def test_every_built_in_system_is_drawn_and_moves(name):
    model = krl.Model(name)
    first, second = np.random.default_rng(0).uniform(0.2, 1, (2, len(model.system.state)))
    sketch = Sketch(model, [first, second], 64)
    assert sketch.frame(first).shape == (64, 64, 3) and (sketch.frame(first) != sketch.frame(second)).any()
    assert (sketch.frame(first * np.nan)[24:] == 255).all()


def test_the_view_widens_for_a_state_outside_it():
    sketch = Sketch(krl.Model("kepler"), [[1, 0, 0, 0]])
    assert body_at(sketch.frame([-50, 0, 0, 0])) == pytest.approx([-0.41, 0], abs=0.01)


def test_an_animation_follows_the_equations_between_far_samples(tmp_path):
    path = krl.rollout(krl.Model("kepler"), [1, 0, 0, 1], [0, 2 * np.pi], method="rk4", dt=0.01)
    krl.animate(path, tmp_path / "orbit.gif", speed=2 * np.pi / 0.8)
    with Image.open(tmp_path / "orbit.gif") as gif:
        assert gif.n_frames == 21 and gif.info["duration"] == 40
        gif.seek(5)
        assert body_at(np.array(gif.convert("RGB"))[:, :400]) == pytest.approx([0, 0.41], abs=0.01)
    for arguments, message in [
        ((path, tmp_path / "a.mp4"), "ending .gif"),
        ((path, tmp_path / "a.gif", 0.01), "limit is 60 s"),
        ((path, tmp_path / "a.gif", None, 1), "no row 1"),
        ((krl.rollout(path.model, [1, 0, 0, 1], [0.0]), tmp_path / "a.gif"), "nothing to animate"),
    ]:
        with pytest.raises(krl.KRLError, match=message):
            krl.animate(*arguments)


def test_the_audits_figure_shows_only_the_causes_that_act_and_they_add_up():
    model = krl.Model("spring")
    path = krl.rollout(model, [0, 0], np.linspace(0, 60, 61), 2.0, "rk4", 0.01, parameters={"c": 1.0})
    audit = krl.energy_audit(model, path)
    change, *causes = audit_figure(audit).axes[1].lines
    assert [line.get_label() for line in causes] == ["input work", "− dissipated"]
    assert sum(line.get_ydata() for line in causes) == pytest.approx(change.get_ydata(), abs=1e-6)
    assert "from 0 to 2. The inputs added 4. The formula's own forces took 2." in audit_caption(audit)
