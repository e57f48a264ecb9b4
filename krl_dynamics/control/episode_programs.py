"""An episode as three graph programs over one record: to start it, to take a substep, and to finish a step.

Each program maps the whole record to the whole record, so a compiled loop need not know what is in it.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from krl_dynamics.base.formula import names_in, parse_formula
from krl_dynamics.base.graph import Node, apply, constant, variables
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.control.probe import HUGE
from krl_dynamics.control.problem import Problem
from krl_dynamics.control.states import state_of
from krl_dynamics.dynamics.equations import ZERO, Field
from krl_dynamics.dynamics.power import power_of
from krl_dynamics.simulation.compiled.steps import explicit_step

BALANCE = ("energy", "input_work", "dissipated", "residual_work", "explicit_work", "integrator_error")
PENALTY = 10  # Diverging costs this many whole episodes at the worst cost that was seen.

Updates = dict[Node, Node]


class Record:
    """The fields of one episode, in groups; `places` gives each group's slice.

    The caller fills `command` and `noise` before a step, and `drawn`, `noise` and `starting` before a start.
    `starting` is 1 to start from the drawn values, 2 to start from `x`, and 0 to leave the episode alone.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, eq, task = problem, problem.equations, problem.task
        n, m, self.has_energy = len(eq.x), len(eq.u), eq.energy is not None
        sizes = {
            "command": m,
            "noise": len(task.noise),
            "drawn": len(problem.start) + len(eq.theta),
            "starting": 1,
            "settings": 3,  # The substep's length, 1 if the time limit truncates, and a step's worst likely cost.
            "outcome": 4,  # Reward, terminated, truncated, diverged.
            "balance": len(BALANCE) * self.has_energy,
            "observation": len(problem.observations),
            "x": n,
            "u": m,
            "theta": len(eq.theta),
            "count": 1,
            "moving": 1 + n + 4 * self.has_energy,  # Within a step: the time, the state and the work so far.
            "last": m,
            "pending": m * task.delay,
            "worst": 1,
        }
        self.groups = {name: variables(name, size) for name, size in sizes.items()}
        self.groups["theta"] = eq.theta
        ends = np.cumsum(list(sizes.values())).tolist()
        self.places = {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}
        self.fields = [node for group in self.groups.values() for node in group]

    def start(self) -> tuple[list[Node], list[Node]]:
        """Draw the state and the parameters, and observe them."""
        problem, eq, groups = self.problem, self.problem.equations, self.groups
        (starting,), rest = groups["starting"], [constant(value) for value in problem.rest]
        values, theta = groups["drawn"][: len(problem.start)], groups["drawn"][len(problem.start) :]
        drawn = eq.at(state_of(eq, dict(zip(problem.start, values, strict=True))), ZERO, eq.x, rest)
        x = [apply("where", starting - 1, given, fresh) for given, fresh in zip(groups["x"], drawn, strict=True)]
        energy = eq.at([eq.energy], ZERO, x, rest) if eq.energy else []
        updates = self._set(
            outcome=[],
            balance=energy,
            observation=self._observe(ZERO, x, rest),
            x=x,
            u=rest,
            theta=theta,
            count=[],
            moving=[ZERO, *x],
            last=rest,
            pending=rest * problem.task.delay,
            worst=groups["settings"][2:],
        )
        values = substitute(list(updates.values()), dict(zip(eq.theta, theta, strict=True)))
        return self._program(
            {old: apply("where", starting, new, old) for old, new in zip(updates, values, strict=True)}
        )

    def substep(self) -> tuple[list[Node], list[Node]]:
        """One RK4 step of the state and of the work, as one field."""
        eq, (t, *moving), h = self.problem.equations, self.groups["moving"], self.groups["settings"][0]
        powers = list(power_of(eq)) if self.has_energy else []
        field = Field(eq.t, [*eq.x, *variables("work", len(powers))], eq.u, eq.theta, [*eq.rates, *powers])
        return self._program(self._set(moving=[t + h, *explicit_step(field, t, moving, self._actuate()[0], h)]))

    def finish(self) -> tuple[list[Node], list[Node]]:
        """Charge for the step, see whether the episode ends, and observe. A state that diverged stays as it was."""
        problem, task, groups, n = self.problem, self.problem.task, self.groups, len(self.groups["x"])
        (count,), (worst,), (u, last, pending) = groups["count"], groups["worst"], self._actuate()
        then, now, after = count * task.dt, (count + 1) * task.dt, groups["moving"][1 : n + 1]
        left = apply("max", task.steps - (count + 1), 0)
        (cost,) = problem.at([problem.cost], then, groups["x"], u)
        ends, ending, terminal = problem.at(
            [problem.termination, problem.ending(left, worst), problem.terminal_cost], now, after, u
        )
        due = apply("less", apply("abs", count + 1 - task.steps), 0.5)
        total = cost + apply("where", ends, ending, apply("where", due, terminal, 0))
        observation = self._observe(now, after, u)
        size = reduce(Node.__add__, (apply("abs", value) for value in (*after, *observation)))
        sound = apply("less", size, HUGE) * apply("less", apply("abs", total), HUGE**2)

        worst = apply("where", apply("less", worst, cost) * apply("less", cost, HUGE**2), cost, worst)
        stakes = problem.at([problem.ending(ZERO, ZERO), problem.terminal_cost], then, groups["x"], u)
        lump = sum((apply("where", apply("less", 0, s) * apply("less", s, HUGE**2), s, 0) for s in stakes), ZERO)
        penalty = PENALTY * (task.steps * worst + lump)
        terminated = apply("where", sound, apply("where", ends, 1, 0), 1)
        truncated = groups["settings"][1] * apply("less", left, 0.5)
        guarded = self._set(x=after, observation=observation, balance=self._balance(then, now, after, u))
        updates = {old: apply("where", sound, new, old) for old, new in guarded.items()}
        outcome = [-apply("where", sound, total, penalty), terminated, truncated, 1 - sound]
        moving = [now, *(updates[node] for node in groups["x"])]
        others = self._set(
            outcome=outcome, u=u, count=[count + 1], moving=moving, last=last, pending=pending, worst=[worst]
        )
        return self._program(updates | others)

    def _actuate(self) -> tuple[list[Node], list[Node], list[Node]]:
        """The input that acts in this step, the command within its limits, and the commands that still wait."""
        problem, groups, allowed = self.problem, self.groups, []
        for i, (value, last) in enumerate(zip(groups["command"], groups["last"], strict=True)):
            if np.isfinite(reach := float(problem.reach[i])):
                value = apply("min", apply("max", value, last - reach), last + reach)
            allowed.append(apply("min", apply("max", value, problem.low[i]), problem.high[i]))
        queue = [*groups["pending"], *allowed]
        return queue[: len(allowed)], allowed, queue[len(allowed) :]

    def _observe(self, t: Node, x: Sequence[Node], u: Sequence[Node]) -> list[Node]:
        """Noise on a variable enters before the formula, so that an angle's cosine and sine share it."""
        problem, noise = self.problem, dict(zip(self.problem.task.noise, self.groups["noise"], strict=True))
        readings = []
        for text in problem.observed:
            names = names_in(parse_formula(text)) & noise.keys() - {text}
            noisy = {name: problem.formula(name, "the noise") + noise[name] for name in names}
            readings.append(problem.formula(text, "an observation", noisy) + noise.get(text, ZERO))
        return problem.at(readings, t, x, u)

    def _balance(self, then: Node, now: Node, after: Sequence[Node], u: Sequence[Node]) -> list[Node]:
        eq, groups = self.problem.equations, self.groups
        if eq.energy is None:
            return []
        energy, *sums, error = groups["balance"]
        (before,), (new,) = eq.at([eq.energy], then, groups["x"], u), eq.at([eq.energy], now, after, u)
        work_in, lost, learned, explicit = groups["moving"][-4:]
        # Where the energy depends on an input, the input does work as it jumps.
        works = [work_in + (before - energy), lost, learned, explicit]
        unexplained = new - before - (work_in - lost + learned + explicit)
        return [new, *(a + b for a, b in zip(sums, works, strict=True)), error + unexplained]

    def _set(self, **groups: Sequence[Node]) -> Updates:
        """New values for whole groups, with zeros after those that are given."""
        padded = {name: [*values, *[ZERO] * len(self.groups[name])] for name, values in groups.items()}
        return {old: new for name in groups for old, new in zip(self.groups[name], padded[name], strict=False)}

    def _program(self, updates: Updates) -> tuple[list[Node], list[Node]]:
        return self.fields, [updates.get(field, field) for field in self.fields]
