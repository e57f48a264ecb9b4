"""`Model`: a system and a residual as one vector field."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.graph import Node
from krl_dynamics.dynamics import torch_backend
from krl_dynamics.dynamics.equations import Blueprint, Equations, equations_of
from krl_dynamics.dynamics.fitted_state import fitted_state, restore
from krl_dynamics.dynamics.named_state import state_from_names
from krl_dynamics.dynamics.posterior import Posterior
from krl_dynamics.dynamics.residuals import FUNCTIONS, Residual, plan_parts
from krl_dynamics.dynamics.residuals.network import NetworkPart
from krl_dynamics.dynamics.residuals.terms import Terms
from krl_dynamics.dynamics.tensors import named_tensors, to_tensor
from krl_dynamics.dynamics.values import Values
from krl_dynamics.physics.catalogue import load_system
from krl_dynamics.physics.system import System
from krl_dynamics.residual.network import check_hidden


class Model(nn.Module):
    """The formula plus a residual that starts at zero. Calling it gives the rate, so it goes straight into `odeint`.

    Args:
        system: A `System`, a built-in name, or the path of a system file.
        residual: "none", "timing", "terms", "functions", "friction", "conservative", "mass", "hamiltonian",
            "dissipative", "passive", "force" or "free"; or your own module, which then adds its output to every rate.
            By default "functions" if the system has any with `learn = true`, and else "none".
        hidden: The widths of the network's tanh layers.
        sees: The names or formulas that the network takes in. By default: coordinates, velocities and inputs, with
            an angle as its cosine and sine. Your own module gets the plain state, then the inputs.
        network: Your own module, in the place of the named structure's network.
        terms: For "terms", or beside a network: each term's formulas by the equation that they are added to, such as
            {"q": "-sign(q_dot)"} or {"potential energy": "q**4/4"}. Each term gets one coefficient.
        fading: Give each network a gate, which a fit sets so that the network fades out away from the data.

    Attributes:
        residual: The module of all learned weights.
        structure: The residual's name.
        hold: What an input does between samples, unless a rollout says otherwise.
        dt: The step [s] that the model was fitted with, or None.
        noise: The typical free-run error of each channel that it was fitted on.
        sensor_noise: The standard deviation of each of those channels' white noise.
        process_noise: The strength of the random force on each state, in its unit per root second.
        posterior: How uncertain the fit left the parameters and weights, or None.
        region: The least and greatest value of each variable in the data that it was fitted on.
        variation: The standard deviation of each per-run parameter among the runs that it was fitted on.
    """

    def __init__(
        self,
        system: "System | str | os.PathLike[str]",
        residual: str | nn.Module | None = None,
        hidden: Sequence[int] = (8,),
        seed: int = 0,
        *,
        sees: Sequence[str] | None = None,
        network: nn.Module | None = None,
        terms: Sequence[Mapping[str, str]] = (),
        fading: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(residual, nn.Module):
            network, residual = residual, "free"
        self.system = load_system(system)
        residual = (FUNCTIONS if self.system.learned else "none") if residual is None else residual
        if network is not None and (
            residual in ("none", "timing", "terms", FUNCTIONS) or not isinstance(network, nn.Module)
        ):
            raise KRLError("network= takes an nn.Module, and a structure to put it in, such as residual='force'.")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise KRLError(f"seed must be a whole number, zero or more; got {seed!r}.")
        self.structure, self.hidden = residual, check_hidden(hidden)
        self.compilable = network is None
        self.fading = bool(fading)
        parts = plan_parts(self.system, residual, self.hidden, sees, not self.compilable, terms, self.fading)
        self.sees = None if sees is None else tuple(sees)
        self.blueprint = Blueprint(self.system.signature, parts, self.system)
        self.residual = Residual(parts, self.system, seed, network)
        self.hold = "zero"
        self.dt: float | None = None
        self.noise: dict[str, float] = {}
        self.sensor_noise: dict[str, float] = {}
        self.process_noise: dict[str, float] = {}
        self.posterior: Posterior | None = None
        self.region: dict[str, tuple[float, float]] = {}
        self.variation: dict[str, float] = {}
        equations_of(self.blueprint)  # A fault in the formulas shows now, rather than at first use.

    @property
    def equations(self) -> Equations:
        """The field as an expression graph."""
        return equations_of(self.blueprint)

    @property
    def values(self) -> dict[str, float]:
        """The physical parameters' values. Assigning to it, or to one of its entries, changes the model."""
        return Values({name: parameter.value for name, parameter in self.system.parameters.items()}, self._assign)

    @values.setter
    def values(self, values: Mapping[str, float]) -> None:
        self._assign(values)

    def _assign(self, values: Mapping[str, float]) -> None:
        self.system = self.system.with_values(values)

    @property
    def features(self) -> tuple[str, ...]:
        """The formulas that the residual's network takes in, in order."""
        return next((part.features for part in self.blueprint.parts[::-1] if isinstance(part, NetworkPart)), ())

    @property
    def terms(self) -> tuple[dict[str, str], ...]:
        """The formulas of a "terms" residual, in the order of `residual.coefficients`."""
        return tuple(dict(term) for part in self.blueprint.parts if isinstance(part, Terms) for term in part.terms)

    def weights(self) -> dict[str, np.ndarray]:
        """The residual's arrays, under the names by which the equations read them."""
        return {name: np.asarray(tensor.numpy(force=True), float) for name, tensor in named_tensors(self.residual)}

    def theta(self, parameters: Mapping[str, Any] | None = None, device: torch.device | None = None) -> Tensor:
        """The parameters' values, shape (..., parameters), with any given ones in place of the model's own."""
        values = self.values
        if not isinstance(parameters, Mapping | None):
            raise KRLError(f"parameters must be a dictionary of values by name; got {type(parameters).__name__}.")
        if not parameters:
            return torch.tensor(list(values.values()), dtype=torch.float64, device=device)
        for name in parameters:
            check_choice("parameter", name, values)
        columns = [to_tensor(value, f"parameter {name!r}", device) for name, value in {**values, **parameters}.items()]
        try:
            return torch.stack(torch.broadcast_tensors(*columns), -1)
        except RuntimeError:
            raise KRLError("The parameters have different shapes. Give each one number, or one for each row.") from None

    def forward(self, t: Any, x: Any, u: Any = None, parameters: Mapping[str, Any] | None = None) -> Tensor:
        """The rate, shape (..., state), at times t (...), states x (..., state) and inputs u (..., input) or zero."""
        return self.compute(self.equations.rates, t, x, u, parameters)

    def energy(self, x: Any, t: Any = 0.0, u: Any = None, parameters: Mapping[str, Any] | None = None) -> Tensor:
        """H with its learned part, shape (...)."""
        if self.equations.energy is None:
            raise KRLError(f"The system {self.system.name!r} has no energy. Give it an `energy` formula.")
        return self.compute([self.equations.energy], t, x, u, parameters)[..., 0]

    def observe(
        self, formula: str, x: Any, t: Any = 0.0, u: Any = None, parameters: Mapping[str, Any] | None = None
    ) -> Tensor:
        """A state, `_dot`, `_ddot` or output, or any formula in them; shape (...)."""
        return self.compute([self.equations.formula(formula, "the formula")], t, x, u, parameters)[..., 0]

    def state(self, /, **values: Any) -> Tensor:
        """A state, shape (..., state), from named values. Velocities may stand for momenta; what is left out is zero.

        `t`, inputs and parameters may be named too, where momentum depends on them.
        """
        return state_from_names(self.equations, self.residual, self.values, values)

    def compute(self, nodes: Sequence[Node], t: Any, x: Any, u: Any, parameters: Mapping[str, Any] | None) -> Tensor:
        """Nodes of `equations` on the torch engine, shape (..., nodes)."""
        x = to_tensor(x, "x")
        u = x.new_zeros(len(self.system.inputs)) if u is None else to_tensor(u, "u", x.device)
        u = u[None] if u.ndim == 0 else u
        for what, tensor, names in (("x", x, self.system.state), ("u", u, self.system.inputs)):
            if tensor.shape[-1:] != (len(names),):
                raise KRLError(f"{what} has shape {tuple(tensor.shape)}, but its last axis must hold {list(names)}.")
        u = u[..., self.equations.sources] if self.equations.delays else u
        groups = [to_tensor(t, "t", x.device)[..., None], x, u, self.theta(parameters, x.device)]
        shapes = [tuple(group.shape[:-1]) for group in groups]
        try:
            np.broadcast_shapes(*shapes)
        except ValueError:
            raise KRLError(f"t, x, u and the parameters have the batch shapes {shapes}. Make them match.") from None
        return torch_backend.run(self.equations.program(nodes), groups, self.residual)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination |= {prefix + key: tensor for key, tensor in fitted_state(self).items()}

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        own = {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}
        missing, unexpected = restore(
            self, {key: value for key, value in own.items() if not key.startswith("residual.")}
        )
        arguments[2].extend(prefix + key for key in missing)
        arguments[3].extend(prefix + key for key in unexpected)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Model":
        if fn(torch.zeros(1, dtype=torch.float64)).dtype != torch.float64:
            raise KRLError("A Model computes in float64 alone. Cast its results instead, as in model(t, x).float().")
        return super()._apply(fn, recurse)

    def extra_repr(self) -> str:
        return f"{self.system.name!r}, residual={self.structure!r}, " + ", ".join(
            f"{name}={value:.6g}" for name, value in self.values.items()
        )
