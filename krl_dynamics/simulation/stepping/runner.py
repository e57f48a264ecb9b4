"""The Python side of the driver: a job's kernels, a workspace for each thread, and the calls that run them."""

import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from krl_dynamics.base.graph import Node
from krl_dynamics.base.threads import cores, spread
from krl_dynamics.dynamics.tensors import as_array
from krl_dynamics.simulation import methods
from krl_dynamics.simulation.compiled.callback import Callback
from krl_dynamics.simulation.compiled.codegen import address_of
from krl_dynamics.simulation.compiled.machine import entry
from krl_dynamics.simulation.job import Job, Outcome, is_compilable
from krl_dynamics.simulation.progress import shown
from krl_dynamics.simulation.stepping import march, radau
from krl_dynamics.simulation.stepping.lanes import interleaved, separated
from krl_dynamics.simulation.stepping.plan import Plan, assign
from krl_dynamics.simulation.stepping.workspace import EVERYTHING, FIELDS, NOTHING, PEAK_SHARE, Structure
from krl_dynamics.simulation.switches import Hybrid

PAUSE = 2e7  # Work, in units of `Kernel.cost` times steps, between returns to Python: about a tenth of a second.
THREADED_ROWS = 8
TAPE = 1 << 22  # Doubles on one thread's tape. A longer run keeps checkpoints, and writes its tape again from them.
_spare_tapes: deque[np.ndarray] = deque(maxlen=cores())  # Fresh memory takes longer to touch than a tape to write.


class Batch:
    """A job as arrays that the driver can read and write."""

    def __init__(
        self, job: Job, hybrid: Hybrid, taping: int = NOTHING, every_interval: bool = False, lanes: int = 1
    ) -> None:
        # In lanes, computing a layer again is quicker than fetching it from a tape that long.
        options = hybrid, job.method, job.coordinates, lanes, taping == EVERYTHING and lanes == 1
        self.job, self.plan = job, hybrid.field.once(("plan", *options), lambda: Plan(*options))
        # Copies, since a reverse pass reads them later, when the user may have changed them.
        x0, series, theta = (interleaved(as_array(rows), lanes) for rows in (job.x0, job.inputs, job.theta))
        (rows, n), limits = x0.shape, np.full(len(x0), job.dt or np.inf)
        self.paths, self.reports, self.peaks = np.empty((rows, len(job.t), n)), np.empty((rows, 4)), np.empty((rows, n))
        self.weights = job.arrays
        self.settings: dict[str, Any] = {
            "starts": x0,
            "series": series,
            "thetas": theta,
            "series_stride": series.size // rows if len(series) > 1 else 0,
            "theta_stride": theta.shape[1] if len(theta) > 1 else 0,
            "powers": series.shape[2],
            "times": job.t,
            "count": len(job.t),
            "origin": job.origin,
            "atols": x0 if job.atol is None else job.atol,
            "limits": limits if job.longest is None else np.minimum(limits, job.longest),
            "paths": self.paths,
            "reports": self.reports,
            "peaks": self.peaks,
            "rtol": job.rtol,
            "peak_share": PEAK_SHARE * job.relative,
            "max_steps": min(job.max_steps, 2**62),
            "first": job.first,
            "parts": job.parts,
            "may_switch": job.switching,
            "taping": taping,
            "every_interval": every_interval,
            # Only a step that ends on an output time can tell to round-off whether a reset comes before that.
            "landing": taping == EVERYTHING or job.method in methods.FIXED or bool(job.field.events),
        }
        self.runners: list[Runner] = []

    def run(self) -> Outcome[np.ndarray]:
        """Run every row, on as many threads as pay."""
        rows, cancelled = len(self.paths), list[bool]()
        lanes, parts = self.plan.lanes, 1
        if rows * lanes > THREADED_ROWS and is_compilable(self.job.field):
            parts = min(cores(), rows, rows * lanes // THREADED_ROWS)
        self.runners = [Runner(self, rows * i // parts, rows * (i + 1) // parts) for i in range(parts)]

        def work(first: int, last: int) -> None:
            with ExitStack() as stack:
                for runner in self.runners[first:last]:
                    for pause in runner.pauses():
                        if cancelled:
                            return
                        if pause == 1 and runner is self.runners[0]:
                            stack.enter_context(shown(runner.done))

        if parts > 1:
            spread(work, parts, cancel=lambda: cancelled.append(True))
        else:
            work(0, 1)
        paths, reports, peaks, rows = self.paths, self.reports, self.peaks, len(self.job.x0)
        if lanes > 1:
            paths, peaks = (separated(blocks, lanes, rows) for blocks in (paths, peaks))
            reports = reports.repeat(lanes, 0)[:rows]
        elif self.settings["taping"] == EVERYTHING:
            paths = paths.copy()  # Writing the tape again writes the paths again too.
        status, time, detail, steps = reports.T
        stiff = np.full(rows, any(runner.stiff is not None for runner in self.runners))
        return Outcome(paths, status.astype(int), time, detail, steps, peaks, stiff)


class Runner:
    """One thread's workspace, for the rows from `first` up to `last`.

    Attributes:
        checkpoints: The workspace as it was when each stretch of the tape began. The tape holds the last stretch.
    """

    def __init__(self, batch: Batch, first: int, last: int) -> None:
        self.plan = plan = batch.plan
        self.weights, self.module, self.settings, self.first = batch.weights, batch.job.weights, batch.settings, first
        self.memory = np.zeros(plan.size, np.int64)
        self.address = address_of(self.memory)
        self.memory[: len(FIELDS)] = plan.template
        self.memory[plan.places] = plan.offsets + self.address
        self.s: Any = Structure.from_buffer(self.memory.data)
        assign(self.s, batch.settings)
        self.s.row, self.s.last, self.s.rates = first, last, self.s.free_rates
        self.kept: list[Any] = []
        self.callbacks: list[Callback] = []
        self.checkpoints: list[tuple[np.ndarray, np.ndarray | None]] = []
        self.stiff: np.ndarray | None = None
        self.bound: dict[str, tuple[int, int]] = {}
        costs = [self.bind(name, plan.names[name], lambda nodes=nodes: nodes) for name, nodes in plan.outputs.items()]
        self.budget = max(1, int(PAUSE / (costs[0] + 40) / plan.lanes))
        if self.s.taping:
            self.tape = _tape(TAPE + plan.tape_slack)
            weakref.finalize(self, _spare_tapes.append, self.tape)
            self.s.tape, self.s.room = address_of(self.tape), TAPE
        if not self.s.attempt:
            self.enable_radau()

    def bind(self, name: str, key: Hashable, outputs: Callable[..., Sequence[Node]]) -> float:
        """Point a handle at a program's code and weights, and return about what a call costs."""
        program, kernel = self.plan.code(key, outputs)
        if name not in self.bound and kernel is None:
            self.callbacks.append(Callback(program, self.module))
            self.bound[name] = self.callbacks[-1].address, 0
        elif name not in self.bound and kernel is not None:
            self.kept.append(kernel.pack(self.weights) if program.weights else self.memory)
            self.bound[name] = kernel.address, address_of(self.kept[-1])
        self.point(name, *self.bound[name])
        return 1e6 if kernel is None else kernel.cost

    def point(self, name: str, code: int, data: int) -> None:
        """Set a handle's two addresses."""
        start = self.plan.starts[name]
        self.memory[start], self.memory[start + 1] = code, data

    def enable_radau(self) -> None:
        """Compile the stiff stepper and the Jacobian, and give them their room."""
        band, n, systems = self.plan.band, self.s.n, radau.SYSTEMS
        self.bind("jacobian", "jacobian", lambda: band.entries)
        assign(self.s, {"order": band.order, "reach": band.reach, "row_stride": band.stride})
        room = n * (band.stride + 1)
        sizes = {"slopes": room, "factors": 2 * systems * room, "pivots": systems * n, "solved": 2 * systems * n}
        sizes["residuals"] = radau.STAGES * self.s.width
        if self.stiff is None:
            self.stiff = np.zeros(sum(sizes.values()))
        place = address_of(self.stiff)
        for name, size in sizes.items():
            setattr(self.s, name, place)
            place += 8 * size
        assign(self.s, radau.tableau())
        self.s.stiff_attempt, self.s.stiff_interpolant = entry(radau.attempt).address, entry(radau.interpolant).address
        self.budget = max(1, min(self.budget, int(100 * PAUSE / (n * (band.reach + 10) ** 2 + 4000))))

    def pauses(self, to_the_end: bool = True) -> Iterator[int]:
        """Run the rows, or only until the tape is full. It yields a count whenever it has come back to Python."""
        s, drive, count = self.s, entry(march.march).call, 0
        while s.row < s.last:
            if s.taped > s.room and not to_the_end:
                return
            if s.taping == EVERYTHING and to_the_end and (s.taped > s.room or not self.checkpoints):
                s.taped = 0
                self.checkpoints.append((self.memory.copy(), None if self.stiff is None else self.stiff.copy()))
            elif s.taped > s.room:  # A tape of jumps alone is kept whole.
                self.tape = np.concatenate([self.tape, np.empty(len(self.tape))])
                s.tape, s.room = address_of(self.tape), len(self.tape) - self.plan.tape_slack
            if s.changing and not s.stiff_attempt:
                self.enable_radau()
            s.budget = self.budget
            drive(self.address)
            for callback in self.callbacks:
                callback.check()
            count += s.budget <= 0
            yield count if s.budget <= 0 else 0

    def retape(self, checkpoint: tuple[np.ndarray, np.ndarray | None]) -> None:
        """Write a stretch of the tape again."""
        self.memory[:] = checkpoint[0]
        if self.stiff is not None and checkpoint[1] is not None:
            self.stiff[:] = checkpoint[1]
        for _ in self.pauses(to_the_end=False):
            pass

    def done(self) -> float:
        """The share of the work that lies behind."""
        return (self.s.row - self.first + self.s.t / self.settings["times"][-1]) / (self.s.last - self.first)


def _tape(size: int) -> np.ndarray:
    with suppress(IndexError):
        if len(spare := _spare_tapes.pop()) >= size:
            return spare
    return np.empty(size)
