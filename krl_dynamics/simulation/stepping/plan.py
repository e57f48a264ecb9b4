"""What the driver needs for a field and a method, whatever the job: the workspace's layout, and the programs."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from krl_dynamics.base.graph import Node, Program, Weight, depends_on, jacobian, ordered, variables
from krl_dynamics.base.graph.derivatives import ZERO, pullback
from krl_dynamics.base.graph.node import pack, stored
from krl_dynamics.physics.elimination import dot
from krl_dynamics.simulation import methods
from krl_dynamics.simulation.compiled.codegen import address_of
from krl_dynamics.simulation.compiled.kernel import Kernel
from krl_dynamics.simulation.compiled.machine import entry
from krl_dynamics.simulation.stepping import crossings, dormand_prince, fixed, modes
from krl_dynamics.simulation.stepping.band import Band, band_of
from krl_dynamics.simulation.stepping.primitives import PACK
from krl_dynamics.simulation.stepping.workspace import FIELDS, TRAILER, Structure
from krl_dynamics.simulation.switches import SLIDE, Hybrid
from krl_dynamics.simulation.tolerances import DEPTH, proportional

MOST_STAGES = 16
# A change to Radau's method compiles the Jacobian. So it must save this many steps, or this many a node.
WORTH_SWITCHING, WORTH_A_NODE = 500, 10
_HANDLES = ("free_rates", "free_margins", "sliding_rates", "sliding_margins", "held_rates", "held_margins", "facts")
_DERIVATIVES = ("jacobian", "pullback", "stiff_pullback", "jump_pullback", "outer", "jump_outer")


class Plan:
    """Kept with the field from one job to the next.

    Args:
        lanes: How many rows take their steps together. More than one needs fixed steps, and no switches.
        keeping: Whether the tape also takes the values of networks' layers, to spare the reverse pass their cost.

    Attributes:
        sources: The variables of the state, padded to the width of a vector, the inputs and the parameters.
        recalled: Each kept layer, as the reverse pass reads it from `z`.
    """

    def __init__(self, hybrid: Hybrid, method: str, coordinates: int, lanes: int, keeping: bool) -> None:
        field = hybrid.field
        self.hybrid, self.lanes = hybrid, lanes
        n, m, p = (len(names) * lanes for names in (field.x, field.u, field.theta))
        self.width = width = -(-n // PACK) * PACK
        self.switches = count = len(hybrid.switches) if hybrid.jumps or method not in methods.FIXED else 0
        self.seed = variables("seed", width // lanes)
        self.sources = [*field.x, *variables("padding", width - n), *field.u, *field.theta]
        self.inputs = [field.t, *self.sources, *hybrid.record[: 4 * count], *hybrid.record[-1:], *self.seed]
        kept = _worth_keeping(hybrid.free, self.sources) if keeping and method != "radau" and not hybrid.holds else []
        self.recalled = {node: pack(variables(f"kept{i}", node.size)) for i, node in enumerate(kept)}
        self.inputs += [name for vector in self.recalled.values() for name in vector.args]
        keep = -(-sum(node.size for node in kept) * lanes // PACK) * PACK
        sizes = {"z": lanes, "state": width, "u": m, "theta": p, "mode": (4 * count + 1) * lanes, "seed": width}
        sizes |= {"recalled": keep, "kept": MOST_STAGES * (width + keep) * bool(keep)}
        sizes |= dict.fromkeys(["x", "rate", "after", "next_rate", "zero", "peak", "before", "adjoint"], width)
        sizes |= {"spare": max(width, MOST_STAGES), "stages": MOST_STAGES * width, "dense": 8 * width}
        sizes |= {"margin": 2 * count, "slack": count, "samples": 8 * count, "former": count, "pending": count}
        sizes |= {"known": 3 * count + n * (1 + len(field.events)), **dict.fromkeys(_HANDLES + _DERIVATIVES, 2)}
        starts = np.cumsum([len(FIELDS), *sizes.values()])
        self.starts, self.size = dict(zip(sizes, starts.tolist(), strict=False)), int(starts[-1])
        self.places, self.offsets = np.array([FIELDS[name] for name in sizes]), 8 * starts[:-1]

        settings: dict[str, Any] = {"n": n, "width": width, "inputs": m, "parameters": p, "switches": count}
        settings |= {"lanes": lanes, "keep": keep}
        if method != "radau":
            stepper = fixed if method in methods.FIXED else dormand_prince
            settings |= (
                fixed.tableau(method, coordinates * lanes) if stepper is fixed else dormand_prince.tableau(method)
            )
            settings |= {"attempt": entry(stepper.attempt).address, "interpolant": entry(stepper.interpolant).address}
            settings["transposed"] = settings["a"].swapaxes(-1, -2).copy()
        self.outputs = {"free_rates": [*hybrid.free, *[ZERO] * (width - n), *kept] if kept else hybrid.free}
        if count:
            timed = [not depends_on([guard], field.x) for guard in hybrid.guards]
            kinds = np.array([hybrid.kinds, [one.directed for one in hybrid.switches], timed], np.int64).T.copy()
            settings |= {"kinds": kinds, "first_event": hybrid.first_event, "events": len(field.events)}
            settings["kinked"] = hybrid.kinked
            settings |= {"locate": entry(crossings.locate).address, "settle": entry(modes.settle).address}
            self.outputs["free_margins"] = [*hybrid.free_margins, *hybrid.guards]
            self.outputs |= {"facts": hybrid.facts} if hybrid.jumps else {}
            if hybrid.holds:
                self.outputs |= {"held_rates": hybrid.rates, "held_margins": [*hybrid.margins, *hybrid.guards]}
            for name in ("rates", "margins") if SLIDE in hybrid.kinds else ():
                self.outputs[f"sliding_{name}"] = hybrid.without_contacts(self.outputs[f"held_{name}"])
        first = {tuple(nodes): name for name, nodes in self.outputs.items()}
        self.names = {name: first[tuple(nodes)] for name, nodes in self.outputs.items()}  # Equal programs share code.
        nodes = ordered(self.outputs.get("held_rates", hybrid.free))
        settings["worth_switching"] = max(WORTH_SWITCHING, WORTH_A_NODE * len(nodes))
        settings["depths"] = np.where(proportional(field), DEPTH, 1.0).repeat(lanes)
        self.settings, self.template = settings, np.zeros(len(FIELDS), np.int64)
        assign(Structure.from_buffer(self.template.data), settings)
        # The most that the driver writes between two looks at the room that is left.
        self.tape_slack = (MOST_STAGES + 2) * (width + keep) + (count + 4) * (width + 4 * count + 1 + TRAILER)
        self._code: dict[Hashable, tuple[Program, Kernel | None]] = {}

    @cached_property
    def band(self) -> Band:
        """The field's Jacobian."""
        return band_of(jacobian(self.hybrid.rates, self.hybrid.field.x))

    def code(self, key: Hashable, outputs: Callable[[], Sequence[Node]]) -> tuple[Program, Kernel | None]:
        """A program of the workspace's `z`, and its kernel unless it holds a user's module."""
        if key not in self._code:
            program = Program(self.inputs, outputs())
            own = any(node.op.startswith("module") for node in program.nodes)
            # Another thread may be running the kernel that it has built meanwhile, so that one must stay.
            self._code.setdefault(key, (program, None if own else Kernel(program, lanes=self.lanes)))
        return self._code[key]


def assign(s: Any, values: dict[str, Any]) -> None:
    """Set entries of a workspace. An array gives its address, so the caller must keep it."""
    for name, value in values.items():
        setattr(s, name, address_of(value) if isinstance(value, np.ndarray) else value)


def _worth_keeping(rates: Sequence[Node], sources: Sequence[Node]) -> list[Node]:
    """The values of networks' layers that the field's pullback reads."""
    nodes = ordered(rates)
    layers = {node for node in nodes if node.size and (node.op == "tanh" or node.op.startswith("matvec"))}
    if not layers:
        return []
    weights = list(dict.fromkeys(node.value for node in nodes if isinstance(node.value, Weight)))
    adjoint, products = pullback(dot(variables("seed", len(rates)), rates), sources, weights)
    wanted = [adjoint.get(node, ZERO) for node in [*sources, *(stored(one) for one in weights if len(one.shape) == 1)]]
    wanted += [vector for pairs in products.values() for pair in pairs for vector in pair]
    read = {*wanted, *(arg for node in ordered(wanted, known=layers) for arg in node.args)}
    return [node for node in nodes if node in layers and node in read]
