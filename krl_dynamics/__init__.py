"""A physics formula plus a small learned residual: fit it, simulate it, audit its energy, control with it."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from krl_dynamics.base.collector import paused

__version__ = "0.3.0"

# Each public name and its module. They load on first use, so that `krl --help` never waits for torch.
_PUBLIC = {
    "Agent": "control.agent",
    "Encoder": "residual.encoding",
    "EnergyAudit": "analysis.audit",
    "Estimate": "base.parameter",
    "Explanation": "analysis.explaining.result",
    "Fit": "fitting.result",
    "KRLClassifier": "tabular.classifier",
    "KRLError": "base.errors",
    "KRLRegressor": "tabular.regressor",
    "KRLRouter": "routing.router",
    "LQR": "control.lqr",
    "MPC": "control.mpc",
    "Model": "dynamics.model",
    "Network": "residual.network",
    "Observer": "control.observer",
    "Parameter": "base.parameter",
    "Prediction": "fitting.predict",
    "Rollout": "simulation.rollout",
    "RolloutError": "base.errors",
    "Run": "data.run",
    "Status": "control.status",
    "SwingUp": "control.swing_up",
    "System": "physics.system",
    "Task": "control.task",
    "animate": "report.animation",
    "compare_methods": "analysis.comparison",
    "drift": "analysis.drift",
    "drift_by_step": "analysis.comparison",
    "edge_f1": "routing.trips",
    "energy_audit": "analysis.audit",
    "explain": "analysis.explaining.explain",
    "export": "exporters.export",
    "fit": "fitting.fit",
    "learn": "control.learning",
    "linearize": "control.linear",
    "load": "storage.models",
    "load_system": "physics.catalogue",
    "load_task": "control.tasks",
    "lyapunov": "analysis.sensitivity",
    "play": "control.playing",
    "poincare": "analysis.poincare",
    "predict": "fitting.predict",
    "read_runs": "data.runs",
    "read_table": "data.table",
    "rollout": "simulation.rollout",
    "save": "storage.models",
    "state_at_energy": "analysis.scenario",
    "state_space": "exporters.python_control",
    "to_casadi": "exporters.casadi_function",
    "train": "residual.training",
    "transition_matrix": "analysis.sensitivity",
    "write_report": "report.writing",
}

# The same names for editors and type checkers, which must not see `__getattr__`: it would excuse any misspelling.
if TYPE_CHECKING:
    from krl_dynamics.analysis.audit import EnergyAudit as EnergyAudit
    from krl_dynamics.analysis.audit import energy_audit as energy_audit
    from krl_dynamics.analysis.comparison import compare_methods as compare_methods
    from krl_dynamics.analysis.comparison import drift_by_step as drift_by_step
    from krl_dynamics.analysis.drift import drift as drift
    from krl_dynamics.analysis.explaining.explain import explain as explain
    from krl_dynamics.analysis.explaining.result import Explanation as Explanation
    from krl_dynamics.analysis.poincare import poincare as poincare
    from krl_dynamics.analysis.scenario import state_at_energy as state_at_energy
    from krl_dynamics.analysis.sensitivity import lyapunov as lyapunov
    from krl_dynamics.analysis.sensitivity import transition_matrix as transition_matrix
    from krl_dynamics.base.errors import KRLError as KRLError
    from krl_dynamics.base.errors import RolloutError as RolloutError
    from krl_dynamics.base.parameter import Estimate as Estimate
    from krl_dynamics.base.parameter import Parameter as Parameter
    from krl_dynamics.control.agent import Agent as Agent
    from krl_dynamics.control.learning import learn as learn
    from krl_dynamics.control.linear import linearize as linearize
    from krl_dynamics.control.lqr import LQR as LQR
    from krl_dynamics.control.mpc import MPC as MPC
    from krl_dynamics.control.observer import Observer as Observer
    from krl_dynamics.control.playing import play as play
    from krl_dynamics.control.status import Status as Status
    from krl_dynamics.control.swing_up import SwingUp as SwingUp
    from krl_dynamics.control.task import Task as Task
    from krl_dynamics.control.tasks import load_task as load_task
    from krl_dynamics.data.run import Run as Run
    from krl_dynamics.data.runs import read_runs as read_runs
    from krl_dynamics.data.table import read_table as read_table
    from krl_dynamics.dynamics.model import Model as Model
    from krl_dynamics.exporters.casadi_function import to_casadi as to_casadi
    from krl_dynamics.exporters.export import export as export
    from krl_dynamics.exporters.python_control import state_space as state_space
    from krl_dynamics.fitting.fit import fit as fit
    from krl_dynamics.fitting.predict import Prediction as Prediction
    from krl_dynamics.fitting.predict import predict as predict
    from krl_dynamics.fitting.result import Fit as Fit
    from krl_dynamics.physics.catalogue import load_system as load_system
    from krl_dynamics.physics.system import System as System
    from krl_dynamics.report.animation import animate as animate
    from krl_dynamics.report.writing import write_report as write_report
    from krl_dynamics.residual.encoding import Encoder as Encoder
    from krl_dynamics.residual.network import Network as Network
    from krl_dynamics.residual.training import train as train
    from krl_dynamics.routing.router import KRLRouter as KRLRouter
    from krl_dynamics.routing.trips import edge_f1 as edge_f1
    from krl_dynamics.simulation.rollout import Rollout as Rollout
    from krl_dynamics.simulation.rollout import rollout as rollout
    from krl_dynamics.storage.models import load as load
    from krl_dynamics.storage.models import save as save
    from krl_dynamics.tabular.classifier import KRLClassifier as KRLClassifier
    from krl_dynamics.tabular.regressor import KRLRegressor as KRLRegressor
else:
    __all__ = list(_PUBLIC)

    def __getattr__(name: str) -> Any:
        if name not in _PUBLIC:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = f"{__name__}.{_PUBLIC[name]}"
        if not hasattr(sys.modules.get(module), name):
            with paused():
                import_module(module)
        return getattr(sys.modules[module], name)

    def __dir__() -> list[str]:
        return __all__
