"""The Python side of the driver: a job's kernels, a workspace for each thread, and the calls that run them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from krl_dynamics.base.graph import Node, Program, depends_on, jacobian, ordered, variables
from krl_dynamics.base.threads import cores, spread
from krl_dynamics.dynamics.tensors import as_array
from krl_dynamics.simulation import methods
from krl_dynamics.simulation.compiled.callback import Callback
from krl_dynamics.simulation.compiled.codegen import address_of
from krl_dynamics.simulation.compiled.kernel import Kernel
from krl_dynamics.simulation.compiled.machine import entry
from krl_dynamics.simulation.job import Job, Outcome, is_compilable
from krl_dynamics.simulation.progress import shown
from krl_dynamics.simulation.stepping import crossings, dormand_prince, fixed, march, modes, radau
from krl_dynamics.simulation.stepping.primitives import PACK
from krl_dynamics.simulation.stepping.workspace import EVERYTHING, FIELDS, NOTHING, PEAK_SHARE, TRAILER, Structure
from krl_dynamics.simulation.switches import Hybrid
from krl_dynamics.simulation.tolerances import DEPTH, proportional

PAUSE = 2e7  # Work, in units of `Kernel.cost` times steps, between returns to Python: about a tenth of a second.
THREADED_ROWS = 8
TAPE = 1 << 22  # Doubles on one thread's tape. A longer run keeps checkpoints, and writes its tape again from them.
_HANDLES = (
    "free_rates",
    "held_rates",
    "free_margins",
    "held_margins",
    "facts",
    "jacobian",
    "pullback",
    "jump_pullback",
)
_MOST_STAGES = 16
# A change to Radau's method compiles the Jacobian. So it must save this many steps, or this many a node.
WORTH_SWITCHING, WORTH_A_NODE = 500, 10


class Plan:
    """All that a field and a method have in common from one job to the next: the layout, and the programs."""

    def __init__(self, hybrid: Hybrid, method: str, coordinates: int) -> None:
        field = hybrid.field
        self.hybrid, n, m, p = hybrid, len(field.x), len(field.u), len(field.theta)
        self.width = width = -(-n // PACK) * PACK
        self.switches = count = len(hybrid.switches) if hybrid.jumps or method not in methods.FIXED else 0
        self.seed = variables("seed", width)
        self.inputs = [field.t, *field.x, *variables("padding", width - n), *field.u, *field.theta]
        self.inputs += hybrid.record[: 4 * count] + hybrid.record[-1:] + self.seed
        sizes = {"z": 1, "state": width, "u": m, "theta": p, "mode": 4 * count + 1, "seed": width}
        sizes |= dict.fromkeys(["x", "rate", "after", "next_rate", "zero", "peak", "before", "adjoint"], width)
        sizes |= {"spare": max(width, _MOST_STAGES), "stages": _MOST_STAGES * width, "dense": 8 * width}
        sizes |= {"margin": 2 * count, "slack": count, "samples": 8 * count, "former": count, "pending": count}
        sizes |= {"known": 3 * count + n * (1 + len(field.events)), **dict.fromkeys(_HANDLES, 2)}
        starts = np.cumsum([len(FIELDS), *sizes.values()])
        self.starts, self.size = dict(zip(sizes, starts.tolist(), strict=False)), int(starts[-1])
        self.places, self.offsets = np.array([FIELDS[name] for name in sizes]), 8 * starts[:-1]

        settings: dict[str, Any] = {"n": n, "width": width, "inputs": m, "parameters": p, "switches": count}
        if method != "radau":
            stepper = fixed if method in methods.FIXED else dormand_prince
            settings |= fixed.tableau(method, coordinates) if stepper is fixed else dormand_prince.tableau(method)
            settings |= {"attempt": entry(stepper.attempt).address, "interpolant": entry(stepper.interpolant).address}
            settings["transposed"] = settings["a"].swapaxes(-1, -2).copy()
        self.outputs = {"free_rates": hybrid.free}
        if count:
            timed = [not depends_on([guard], field.x) for guard in hybrid.guards]
            kinds = np.array([hybrid.kinds, [one.directed for one in hybrid.switches], timed], np.int64).T.copy()
            settings |= {"kinds": kinds, "first_event": hybrid.first_event, "events": len(field.events)}
            settings |= {"locate": entry(crossings.locate).address, "settle": entry(modes.settle).address}
            self.outputs["free_margins"] = [*hybrid.free_margins, *hybrid.guards]
            self.outputs |= {"facts": hybrid.facts} if hybrid.jumps else {}
            if hybrid.holds:
                self.outputs |= {"held_rates": hybrid.rates, "held_margins": [*hybrid.margins, *hybrid.guards]}
        nodes = ordered(self.outputs.get("held_rates", hybrid.free))
        settings["worth_switching"] = max(WORTH_SWITCHING, WORTH_A_NODE * len(nodes))
        settings["depths"] = np.where(proportional(field), DEPTH, 1.0)
        self.settings, self.template = settings, np.zeros(len(FIELDS), np.int64)
        assign(Structure.from_buffer(self.template.data), settings)
        # The most that the driver writes between two looks at the room that is left.
        self.tape_slack = (_MOST_STAGES + 2) * width + (count + 4) * (width + 4 * count + 1 + TRAILER)
        self._code: dict[Hashable, tuple[Program, Kernel | None]] = {}

    def code(self, key: Hashable, outputs: Callable[[], Sequence[Node]]) -> tuple[Program, Kernel | None]:
        """A program of the workspace's `z`, and its kernel unless it holds a user's module."""
        if key not in self._code:
            program = Program(self.inputs, outputs())
            own = any(node.op.startswith("module") for node in program.nodes)
            self._code[key] = program, None if own else Kernel(program)
        return self._code[key]


def assign(s: Any, values: dict[str, Any]) -> None:
    """Set entries of a workspace. An array gives its address, so the caller must keep it."""
    for name, value in values.items():
        setattr(s, name, address_of(value) if isinstance(value, np.ndarray) else value)


class Batch:
    """A job as arrays that the driver can read and write."""

    def __init__(self, job: Job, hybrid: Hybrid, taping: int = NOTHING, every_interval: bool = False) -> None:
        key = "plan", hybrid, job.method, job.coordinates
        self.job, self.plan = job, hybrid.field.once(key, lambda: Plan(hybrid, job.method, job.coordinates))
        # Copies, since a reverse pass reads them later, when the user may have changed them.
        x0, series, theta = as_array(job.x0).copy(), as_array(job.inputs).copy(), as_array(job.theta).copy()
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
        parts = min(cores(), rows // THREADED_ROWS) if rows > THREADED_ROWS and is_compilable(self.job.field) else 1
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
        status, time, detail, steps = self.reports.T
        stiff = np.full(rows, any(runner.stiff is not None for runner in self.runners))
        return Outcome(self.paths, status.astype(int), time, detail, steps, self.peaks, stiff)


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
        costs = [self.bind(name, name, lambda nodes=nodes: nodes) for name, nodes in plan.outputs.items()]
        self.budget = max(1, int(PAUSE / (costs[0] + 40)))
        if self.s.taping:
            self.tape = np.empty(TAPE + plan.tape_slack)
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
        start = self.plan.starts[name]
        self.memory[start], self.memory[start + 1] = self.bound[name]
        return 1e6 if kernel is None else kernel.cost

    def enable_radau(self) -> None:
        """Compile the stiff stepper and the Jacobian, and give them their room."""
        hybrid, n, systems = self.plan.hybrid, self.s.n, radau.SYSTEMS
        self.bind("jacobian", "jacobian", lambda: [a for row in jacobian(hybrid.rates, hybrid.field.x) for a in row])
        sizes = {"slopes": n * n, "factors": 2 * systems * n * n, "pivots": systems * n, "solved": 2 * systems * n}
        sizes["residuals"] = radau.STAGES * self.s.width
        if self.stiff is None:
            self.stiff = np.zeros(sum(sizes.values()))
        place = address_of(self.stiff)
        for name, size in sizes.items():
            setattr(self.s, name, place)
            place += 8 * size
        assign(self.s, radau.tableau())
        self.s.stiff_attempt, self.s.stiff_interpolant = entry(radau.attempt).address, entry(radau.interpolant).address
        self.budget = max(1, min(self.budget, int(100 * PAUSE / (n**3 + 4000))))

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
