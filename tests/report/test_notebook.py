"""What a notebook shows, and the commands' reports from Python."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.mathtext import MathTextParser

import krl_dynamics as krl

T = np.linspace(0, 2, 41)


@pytest.fixture(scope="module")
def path():
    model = krl.Model(krl.load_system("pendulum").with_values({"c": 0.2}))
    return krl.rollout(model, [[1.0, 0.0], [2.0, 0.0]], T, np.sin(T), method="rk4", dt=0.01)


def shown(system):
    """The lines that a system displays. Matplotlib's parser of TeX must take each."""
    lines = (
        system._repr_latex_().removeprefix("$$\\begin{aligned}\n").removesuffix("\n\\end{aligned}$$").split(" \\\\\n")
    )
    for line in lines:
        MathTextParser("path").parse(f"${line.replace('&', '')}$")
    return lines


def test_a_system_displays_every_equation_and_its_parameters():
    system = krl.System(
        coordinates=["h"],
        inputs=["u"],
        lagrangian="h_dot^2/2 - g*h",
        forces={"h": "delay(u, 0.1) - drag(h_dot)"},
        functions={"drag(v)": {"formula": "v/10", "learn": True}, "gain(v)": {"at": [0, 1], "values": [1, 2]}},
        rates={"z": "h - z"},
        sensors={"h": "gain(z)"},
        events=[{"when": "h", "direction": -1, "set": {"h_dot": "-0.8*h_dot"}}],
        parameters={"g": {"value": 9.81, "unit": "m/s^2"}},
    )
    lines = shown(system)
    assert lines[0] == r"L &= \frac{\dot{h}^{2}}{2} - g\, h" and lines[-1] == r"g &= 9.81\; \text{m/s²}"
    assert len(lines) == 8 and "learned residual" in lines[3] and r"\dot{h} \leftarrow" in lines[6]


def test_a_large_system_shows_its_sums_and_is_cut_short():
    lines = shown(krl.load_system("n_body:40"))
    assert r"\sum_{i < j} \frac{{m}_{i}\, {m}_{j}}" in lines[0] and len(lines) == 31


def test_a_rollout_becomes_a_frame_and_a_figure(path):
    frame = path.to_frame("cos(q)")
    assert list(frame) == ["run #", "t", "q", "p", "q_dot", "u", "cos(q)"]
    np.testing.assert_array_equal(frame[frame["run #"] == 2][["t", "q", "p"]], np.column_stack([T, path.x[1]]))
    figure = path.plot(["cos(q)"])
    np.testing.assert_allclose(figure.axes[0].lines[1].get_ydata(), path["q"][1])
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_an_audit_becomes_a_frame_that_balances_and_a_figure(path):
    audit = krl.energy_audit(path.model, path)
    first = audit.to_frame().query("`run #` == 1")
    np.testing.assert_allclose(first.energy - first.energy[0], first.input_work - first.dissipated, atol=1e-6)
    np.testing.assert_allclose(audit.plot(row=1).axes[0].lines[0].get_ydata(), audit.energy[1])


def report(tmp_path, result, *data, **options):
    return krl.write_report(result, tmp_path / "report.html", *data, **options).read_text(encoding="utf-8")


def test_the_reports_of_motion_are_written_from_python(path, tmp_path):
    assert "Simulation of pendulum" in report(tmp_path, path)
    assert "Energy audit" in report(tmp_path, krl.energy_audit(path.model, path))
    assert "It is unstable here" in report(tmp_path, path.model, {"q": np.pi}, outputs=["q"])
    spring = krl.LQR(krl.Model("spring"), "spring")
    assert "Control of spring by LQR" in report(tmp_path, spring, seeds=[0, 1])


def test_the_reports_of_a_fit_and_its_explanation_are_written_from_python(tmp_path):
    t = np.linspace(0, 4, 120)
    run = krl.Run(t, {"x": np.exp(-t) + np.random.default_rng(0).normal(0, 0.01, len(t))})
    fit = krl.fit(krl.System(name="decay", rates={"x": "-k*x"}, parameters={"k": 2}), run, residual="none")
    assert "Fit of decay" in report(tmp_path, fit)
    assert "What the formula missed" in report(tmp_path, krl.explain(fit))


def test_the_reports_of_tables_and_routes_are_written_from_python(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(40, 2))
    y = pd.Series(2 * X[:, 0] + rng.normal(0, 0.2, 40), name="force", index=range(100, 140))
    regressor = krl.KRLRegressor("k*x0", {"k": 1}, residual="none").fit(X, y)
    assert "force on held-out rows" in report(tmp_path, regressor, X, y, folds=2)
    rows = pd.DataFrame(X, columns=["a", "b"])
    classifier = krl.KRLClassifier("k*(a - 0.5)", {"k": 1}, residual="none").fit(rows, y.to_numpy() > 1)
    assert "y on held-out rows" in report(tmp_path, classifier, rows, y.to_numpy() > 1, folds=2)
    edges, routes = pd.DataFrame({"u": [0, 1, 0], "v": [1, 2, 2], "length": [1, 1, 3]}), [[0, 1]] * 6
    assert "6 routes" in report(tmp_path, krl.KRLRouter(edges, residual="none").fit(routes), routes, folds=0)


def test_a_report_that_cannot_be_made_is_refused_and_writes_nothing(path, tmp_path):
    for message, arguments in [
        ("no report of a System", (path.model.system, tmp_path / "a.html")),
        ("must end in .html", (path, tmp_path / "log.csv")),
        ("report of a Model: missing a required argument: 'x'", (path.model, tmp_path / "a.html")),
    ]:
        with pytest.raises(krl.KRLError, match=message):
            krl.write_report(*arguments)
    assert not list(tmp_path.iterdir())
