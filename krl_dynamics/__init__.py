"""A physics formula plus a small learned residual: fit it, simulate it, audit its energy, control with it."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each public name and its module. They load on first use, so that `krl --help` never waits for torch.
_PUBLIC = {
    "Fit": "fitting.result",
    "Prediction": "fitting.predict",
    "fit": "fitting.fit",
    "predict": "fitting.predict",
    "Model": "dynamics.model",
    "MPC": "control.mpc",
    "LQR": "control.lqr",
    "SwingUp": "control.swing_up",
    "Observer": "control.observer",
    "Agent": "control.agent",
    "learn": "control.learning",
    "linearize": "control.linear",
    "play": "control.playing",
    "Task": "control.task",
    "load_task": "control.tasks",
    "Rollout": "simulation.rollout",
    "RolloutError": "base.errors",
    "System": "physics.system",
    "load_system": "physics.catalogue",
    "rollout": "simulation.rollout",
    "energy_audit": "analysis.audit",
    "EnergyAudit": "analysis.audit",
    "explain": "analysis.explaining.explain",
    "Explanation": "analysis.explaining.result",
    "drift": "analysis.drift",
    "drift_by_step": "analysis.comparison",
    "compare_methods": "analysis.comparison",
    "poincare": "analysis.poincare",
    "state_at_energy": "analysis.scenario",
    "animate": "report.animation",
    "Estimate": "base.parameter",
    "KRLClassifier": "tabular.classifier",
    "KRLError": "base.errors",
    "KRLRegressor": "tabular.regressor",
    "KRLRouter": "routing.router",
    "Parameter": "base.parameter",
    "export": "exporters.export",
    "load": "storage.models",
    "save": "storage.models",
    "Run": "data.run",
    "read_runs": "data.runs",
    "read_table": "data.table",
}
__all__ = sorted(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return __all__
