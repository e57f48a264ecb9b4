"""A model as a CasADi function."""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from krl_dynamics.analysis.linear_system import check_pade_order, pade_names
from krl_dynamics.analysis.linear_system import pade as approximant
from krl_dynamics.analysis.linearization import delays_of, listed, output_nodes
from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.extras import import_extra
from krl_dynamics.base.graph import Node, Program, depends_on, variables
from krl_dynamics.base.graph.loops import Loop
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.dynamics.model import Model
from krl_dynamics.exporters.step import Step, check_exportable, sets_dead_time

if TYPE_CHECKING:
    import casadi


def to_casadi(
    model: Model,
    dt: float | None = None,
    *,
    outputs: Sequence[str] | None = None,
    parameters: Sequence[str] = (),
    substeps: int = 1,
    pade: int | None = None,
    events: bool = True,
) -> "casadi.Function":
    """The model's field, residual included, as a symbolic function from (x, u) to the rate.

    A model that depends on time takes `t` third. The function's `sx_in()` shows the names along each argument.

    Args:
        dt: Give the next state after this step [s] instead, by RK4 with the input held. That holds dead time exactly,
            with past inputs after the states, and it holds events.
        outputs: Give these names or formulas instead. A name stands for what its sensor reads.
        parameters: The names of those that stay symbolic, as a last argument `p`. The others keep their values.
        substeps: Cover `dt` with this many equal steps.
        pade: For the continuous field of a model with dead time: the order of the Padé approximant that replaces it.
            Its states follow the model's own, and each equals the input while that is steady.
        events: False leaves out the model's events, such as joint stops that your own constraints keep away from.
    """
    library = import_extra("casadi", "casadi", "krl.to_casadi")
    check_exportable(model)
    system, equations = model.system, model.equations
    free = _free_parameters(model, parameters)
    signals = [] if outputs is None else output_nodes(equations, listed(outputs))
    if dt is None and events and equations.events and not signals:
        raise KRLError(
            f"A continuous field cannot hold {equations.events[0].name}. Pass events=False for the motion between "
            "events, or give dt for a step that holds them."
        )
    if dt is None:
        x, result, signals = _continuous(model, signals, pade, substeps)
    elif pade is not None:
        raise KRLError("With dt the dead time is exact, so it needs no approximant. Leave out pade or dt.")
    else:
        step = Step(model, dt, substeps, events)
        x, result, signals = dict(zip(step.state, step.x, strict=True)), step.after, step.now(signals)

    groups = {"x": x, "u": dict(zip(system.inputs, equations.u, strict=False))}
    groups |= {"t": {"t": equations.t}} if depends_on([*result, *signals], [equations.t]) else {}
    groups |= {"p": free} if free else {}
    values = {node: library.SX(value) for node, value in zip(equations.theta, model.values.values(), strict=True)}
    values |= {node: library.SX.sym(name) for group in groups.values() for name, node in group.items()}
    arguments = [
        library.vertcat(library.SX(0, 1), *(values[node] for node in group.values())) for group in groups.values()
    ]
    name = "y" if signals else "rate" if dt is None else "next"
    computed = Program(list(values), signals or result).run(list(values.values()), _operations(library, model))
    return library.Function(f"model_{name}", arguments, [library.vertcat(*computed)], list(groups), [name])


def _free_parameters(model: Model, names: Sequence[str]) -> dict[str, Node]:
    free: dict[str, Node] = {}
    for name in [names] if isinstance(names, str) else names:
        check_choice("parameter", name, model.system.parameters)
        if name in free:
            raise KRLError(f"parameters names {name!r} twice. Keep one.")
        free[name] = model.equations.signal(name)
        if sets_dead_time(model.equations, free[name]):
            raise KRLError(
                f"{name} sets a dead time, and so the number of states. It cannot be symbolic; leave it out."
            )
    return free


def _continuous(
    model: Model, signals: list[Node], order: int | None, substeps: int
) -> tuple[dict[str, Node], list[Node], list[Node]]:
    """The states by name, their rates and the signals, with each dead time replaced by its approximant."""
    system, equations, delays = model.system, model.equations, delays_of(model)
    x, rates, delayed = dict(zip(system.state, equations.x, strict=True)), list(equations.rates), {}
    if substeps != 1:
        raise KRLError("substeps divides a step, and the continuous field has none. Give dt too.")
    if order is not None:
        check_pade_order(order)
    elif lasting := [(source, length) for source, length in delays if length]:
        raise KRLError(
            f"A continuous field cannot hold the dead time of {lasting[0][1]:g} s on {system.inputs[lasting[0][0]]}. "
            "Give dt for a step that holds it exactly, or pade=3 to approximate it."
        )
    added: list[Node] = []
    for k, (delay, (source, length)) in enumerate(zip(equations.delays, delays, strict=True)):
        A, B, C, D = approximant(length, order or 1)
        own = variables(f"pade[{k}]", len(A))
        *slopes, delayed[delay.variable] = np.block([[A, B], [C, D]]) @ np.array([*own, equations.u[source]])
        added, rates = [*added, *own], [*rates, *slopes]
    x |= dict(zip(pade_names(system.inputs, delays, order or 1), added, strict=True))
    return x, substitute(rates, delayed), substitute(signals, delayed)


def _operations(library: Any, model: Model) -> dict[str, Callable[..., Any]]:
    """The graph's operations on CasADi's symbols. A vector is a column."""
    weights = {name: library.DM(array) for name, array in model.weights().items() if array.ndim < 3}
    same = ("sqrt", "exp", "log", "sin", "cos", "tanh", "atan2", "sign", "floor")

    def summed(loop: Loop, sources: Any) -> Any:
        body, sums = Program(loop.inputs, loop.outputs).bound(operations), [library.SX(0)] * loop.size
        entries = library.vertsplit(sources)
        for reads, writes in zip(loop.reads.T, loop.writes.T, strict=True):
            for i, term in zip(writes, body([entries[i] for i in reads]), strict=True):
                sums[i] = sums[i] + term
        return library.vertcat(*sums)

    operations: dict[str, Callable[..., Any]] = {
        **{name: getattr(library, name) for name in same},
        **{name: getattr(library, f"f{name}") for name in ("abs", "min", "max")},
        **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow")},
        "div": operator.truediv,
        "less": operator.lt,
        "where": library.if_else,
        "const": library.SX,
        "pack": library.vertcat,
        "item": lambda index, vector: vector[index],
        "weight": lambda weight: library.SX(weights[weight.name]),
        "matvec": lambda weight, vector: weights[weight.name] @ vector,
        "matvec_t": lambda weight, vector: weights[weight.name].T @ vector,
        "loop": summed,
    }
    return operations
