"""A batch of episodes of a task on a model, stepped by compiled code. The Gymnasium environments wrap this."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.jit import jit
from krl_dynamics.control.compiled import LANES
from krl_dynamics.control.episode_programs import Record
from krl_dynamics.control.probe import HUGE, Probe
from krl_dynamics.control.problem import Problem, TaskSource
from krl_dynamics.control.randomness import draw, stream
from krl_dynamics.control.task import Distribution
from krl_dynamics.control.variation import Variation, with_noise_of_fit
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.compiled.kernel import call

REWARD, TERMINATED, TRUNCATED, DIVERGED = range(4)


class Episodes:
    """Each row has its own random stream, so it does not depend on the rows beside it.

    `start` and `step` return the observations, shape (rows, observation), and the results, shape (result, rows):
    the reward, whether it terminated, was truncated and diverged, and then the terms that `reported` names.

    Args:
        time_limit: Whether the task's number of steps truncates an episode.
        uncertainty: Whether to draw the parameters from the fit's posterior, and add the noise that it found.
    """

    def __init__(
        self, model: Model, task: TaskSource, rows: int = 1, time_limit: bool = True, uncertainty: bool = False
    ) -> None:
        problem = Problem(model, task)
        problem = self.problem = Problem(model, with_noise_of_fit(problem)) if uncertainty else problem
        self.rows, self.probe, self._options = rows, Probe(problem), (time_limit, uncertainty)
        variation, task = Variation(problem, uncertainty), problem.task
        record, lanes = Record(problem, variation), LANES if rows > 2 else 1
        self.reported, self._places, key = record.reported, record.places, (variation.factor.tobytes(), variation.depth)
        self._programs = [
            problem.compile((build.__name__, key), build, lanes)
            for build in (
                record.start,
                record.quiet,
                record.substep if problem.equations.events else record.quiet,
                record.finish,
            )
        ]
        self._table = np.zeros((-(-rows // lanes), len(record.fields), lanes))
        self._streams = np.zeros(rows, np.uint64)
        settings = self.probe.accurate, time_limit, self.probe.worst
        self._table[:, record.places["settings"]] = np.array(settings)[:, None]
        deviations = [*task.noise.values(), *(size / task.dt**0.5 for size in task.process_noise.values())]
        noise = [Distribution(0.0, deviation, normal=True) for deviation in deviations]
        self._draws = np.array([*noise, *problem.start.values(), *variation.draws], dtype=float)
        starts = [record.places[name].start for name in ("noise", "drawn", "starting", "outcome", "observation")]
        self._layout = np.array([*starts, self.probe.accurate, *(program.address for program in self._programs)])
        self._weights = tuple(program.weights for program in self._programs)
        self._shapes = (rows, len(problem.observations)), (4 + len(self.reported), rows)
        self._torch = not problem.model.compilable

    def seed(self, generators: Sequence[np.random.Generator | None]) -> None:
        """Start each row's stream afresh from its generator, if it has one."""
        for row, generator in enumerate(generators):
            if generator is not None:
                self._streams[row] = stream(generator)

    def start(self, which: np.ndarray | None = None, x: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Start the rows that a mask marks, or all; from the states x, shape (rows, state), or else from drawn ones."""
        which = np.ones(self.rows, bool) if which is None else which
        if x is not None:
            blocks, lanes = np.divmod(np.flatnonzero(which), self._table.shape[2])
            self._table[blocks, self._places["x"], lanes] = x[which]
        observations, results = self.step(np.zeros((0, 0)), which * np.uint8(1 if x is None else 2))
        if not (np.abs(observations) < HUGE).all():
            raise KRLError("An observation is not finite at the start. Check the task's observations and start.")
        return observations, results

    def step(self, commands: np.ndarray, starting: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Apply finite commands, shape (rows, input); but start anew each row where `starting`, of uint8, is 1."""
        observations, results = np.empty(self._shapes[0], np.float32), np.empty(self._shapes[1])
        _advance(
            self._table,
            self._layout,
            self._weights,
            self._draws,
            self._streams,
            commands,
            starting,
            observations,
            results,
        )
        if self._torch:
            for program in self._programs:
                program.check()
        return observations, results

    def read(self, group: str) -> np.ndarray:
        """A copy of "x", "u", "theta", "count" or "observation", shape (rows, entries), in float64."""
        block = self._table[:, self._places[group]]
        return np.array(block.mT).reshape(len(block) * block.shape[2], -1)[: self.rows]

    def parameters(self) -> list[dict[str, float]]:
        """Each row's values of the system's parameters."""
        return [dict(zip(self.problem.system.parameters, row, strict=True)) for row in self.read("theta").tolist()]

    def __reduce__(self) -> tuple[Any, ...]:
        # Machine code cannot be copied, so it is looked up again.
        arguments = self.problem.model, self.problem.task, self.rows, *self._options
        return Episodes, arguments, {"_table": self._table, "_streams": self._streams}


@jit
def _advance(
    table: np.ndarray,
    layout: np.ndarray,
    weights: tuple[np.ndarray, ...],
    draws: np.ndarray,
    streams: np.ndarray,
    commands: np.ndarray,
    starting: np.ndarray,
    observations: np.ndarray,
    results: np.ndarray,
) -> None:
    """Step every row if there are commands, then start the rows that ask for it. `Record` gives the fields."""
    at_noise, at_drawn, at_starting, at_results, at_observation, substeps, start, quiet, substep, finish = layout
    lanes, spare = table.shape[2], np.empty(table.shape[1:])
    for block in range(len(table)):
        record, first = table[block], block * lanes
        used, passes, restart = min(lanes, len(streams) - first), 0, False
        for lane in range(used):
            row = first + lane
            record[at_starting, lane] = starting[row]
            restart |= starting[row] > 0
            for i in range(commands.shape[1]):
                record[i, lane] = commands[row, i]
            if starting[row] or len(commands):
                for i in range(len(draws) if starting[row] else at_drawn - at_noise):
                    record[at_noise + i, lane] = draw(streams, row, draws, i)
        stepping = substeps + 1 if len(commands) else 0
        for passes in range(1, stepping + restart + 1):
            given, got = (record, spare) if passes % 2 else (spare, record)
            if passes < stepping:
                call(quiet, given, weights[1], got)
                eventful = False
                for lane in range(used):
                    eventful |= got[at_starting + 1, lane] != 0
                if eventful:
                    call(substep, given, weights[2], got)
            elif passes == stepping:
                call(finish, given, weights[3], got)
            else:
                call(start, given, weights[0], got)
        if passes % 2:
            for i in range(len(record)):
                for lane in range(lanes):
                    record[i, lane] = spare[i, lane]
        for i in range(len(results)):
            for lane in range(used):
                results[i, first + lane] = record[at_results + i, lane]
        for lane in range(used):
            for i in range(observations.shape[1]):
                observations[first + lane, i] = record[at_observation + i, lane]
