"""A kernel inside a compiled loop over time and over rows. The loop is LLVM too: Numba takes seconds to compile one."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from krl_dynamics.base.graph import Node, Program
from krl_dynamics.base.threads import spread
from krl_dynamics.simulation.compiled.assembly import Assembly, literal
from krl_dynamics.simulation.compiled.codegen import address_of
from krl_dynamics.simulation.compiled.kernel import WORTH_A_THREAD, Kernel
from krl_dynamics.simulation.progress import shown

_POINTERS = ("weights", "rows", "clock", "series", "result", "cancelled", "gauge")
_COUNTS = ("first", "last", "intervals", "stride")
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(_POINTERS), *[ctypes.c_int64] * len(_COUNTS))
PARAMETERS = [*(f"ptr %{name}" for name in _POINTERS), *(f"i64 %{name}" for name in _COUNTS)]
_SLOW = 5e8  # Work that takes over about a tenth of a second.


class Loop(Kernel):
    """A kernel whose `caller` is a function `scan` of `PARAMETERS`. That writes its row and its step to `gauge`."""

    carried: int
    recorded: int
    together: int  # Rows that are computed at once.

    def run(
        self, packed: np.ndarray, rows: np.ndarray, clock: np.ndarray, series: np.ndarray, steps: float
    ) -> np.ndarray:
        """The recorded values at the start and after each interval, shape (rows, intervals + 1, recorded).

        Args:
            rows: The carried values, then the fixed ones; C-contiguous (rows, count). It is updated in place.
            clock: Shape (count, intervals).
            series: Shape (rows or 1, intervals, count).
            steps: How many a row takes in all.
        """
        clock, series = (np.ascontiguousarray(array, np.float64) for array in (clock, series))
        intervals = clock.shape[1]
        result, cancelled = np.empty((len(rows), intervals + 1, self.recorded)), np.zeros(1, np.uint8)
        result[:, 0] = rows[:, : self.recorded]
        arrays, stride = (packed, rows, clock, series, result, cancelled), series[0].size * (len(series) > 1)

        gauges: list[tuple[np.ndarray, int, int]] = []

        def work(first: int, last: int) -> None:
            span, gauge = (first * self.together, min(last * self.together, len(rows))), np.zeros(16)
            gauges.append((gauge, *span))
            self._scan(*map(address_of, (*arrays, gauge)), *span, intervals, stride)

        def done() -> float:
            begun = (
                max(row - first, 0) + min(self.together, last - first) * step / steps
                for (row, step, *_), first, last in gauges
            )
            return sum(begun) / len(rows)

        cost, blocks = steps * len(rows) * self.cost, -(-len(rows) // self.together)
        if cost > _SLOW:
            with shown(done):
                spread(work, blocks, cancel=lambda: cancelled.fill(1))
        elif intervals:
            spread(work, blocks, cost > WORTH_A_THREAD)
        return result

    @cached_property
    def _scan(self) -> Callable[..., None]:
        return _SIGNATURE(self.library.address("scan"))


class Scan(Loop):
    """For each interval in turn, repeat an update of each row's carried values until the row is no longer busy.

    Args:
        carried: Each carried value's variable, and its update. An update must leave a row that is not busy as it is.
        busy: Whether the row needs another update in this interval.
        fixed: Variables that have one value for each row.
        clock: Variables that have one value for each interval.
        series: Variables that have one value for each row and interval.
        recorded: How many of the carried values are kept after each interval. The status and the step follow them.
    """

    def __init__(
        self,
        carried: dict[Node, Node],
        busy: Node,
        fixed: Sequence[Node],
        clock: Sequence[Node],
        series: Sequence[Node],
        recorded: int,
        wide: bool,
    ) -> None:
        self.carried, self.recorded = len(carried), recorded
        self._sizes = len(carried), len(carried) + len(fixed), len(clock), len(series)
        super().__init__(Program([*carried, *fixed, *clock, *series], [*carried.values(), busy]), wide)
        self.together = self.lanes

    def caller(self) -> str:
        """The assembly of `scan`."""
        code, lanes = Assembly(), self.lanes
        carried, own, clock, series = self._sizes
        given, got = code.buffer(self.inputs * lanes), code.buffer(self.outputs * lanes)

        def move(buffer: str, at: int, count: int, array: str, stride: int | str, inward: bool) -> None:
            """Copy between each row's `count` values and its lane. Spare lanes repeat the last row."""
            if not count:
                return
            with code.loop(lanes) as lane, code.loop(count) as i:
                wanted = code.emit(f"add i64 {start}, {lane}")
                inside = code.emit(f"icmp ult i64 {wanted}, %last")
                row = code.emit(f"select i1 {inside}, i64 {wanted}, i64 {final}")
                outer = code.offset(code.offset(array, code.emit(f"mul i64 {row}, {stride}")), i)
                inner = code.offset(code.offset(code.offset(buffer, at, lanes), i, lanes), lane)
                code.store(code.load(outer if inward else inner, 1), inner if inward else outer, 1)

        final = code.emit("sub i64 %last, 1")
        path = code.emit(f"mul i64 {code.emit('add i64 %intervals, 1')}, {self.recorded}")
        further = code.emit(f"udiv i64 {code.emit(f'sub i64 {final}, %first')}, {lanes}")
        with code.loop(code.emit(f"add i64 {further}, 1")) as block:
            start = code.emit(f"add i64 %first, {code.emit(f'mul i64 {block}, {lanes}')}")
            move(given, 0, own, "%rows", own, inward=True)
            code.lines.append(f"store double {code.emit(f'sitofp i64 {start} to double')}, ptr %gauge")
            with code.loop("%intervals") as interval:
                for i in range(clock):
                    value = code.repeat(code.offset(code.offset("%clock", "%intervals", i), interval), lanes)
                    code.store(value, code.offset(given, own + i, lanes), lanes)
                move(given, own + clock, series, code.offset("%series", interval, series), "%stride", inward=True)
                again, update, done = code.label(), code.name(), code.name()
                stop = code.emit(f"icmp ne i8 0, {code.emit('load volatile i8, ptr %cancelled')}")
                code.lines += [f"br i1 {stop}, label %end, label {update}", f"{update[1:]}:"]
                code.lines.append(f"call void @kernel(ptr {given}, ptr %weights, ptr {got})")
                for first, count in code.blocks(carried, 32):
                    source, target = code.offset(got, first, lanes), code.offset(given, first, lanes)
                    for i in range(count):  # One at a time, as they were stored: a wider load would stall.
                        code.store(
                            code.load(code.offset(source, i, lanes), lanes), code.offset(target, i, lanes), lanes
                        )
                code.store(code.load(code.offset(got, self.recorded + 1, lanes), 1), code.offset("%gauge", 1), 1)
                busy = code.compare("une", code.load(code.offset(got, carried, lanes), lanes), literal(0), lanes)
                some = code.emit(f"icmp ne i{lanes} 0, {code.emit(f'bitcast <{lanes} x i1> {busy} to i{lanes}')}")
                code.lines += [f"br i1 {some}, label {again}, label {done}", f"{done[1:]}:"]
                record = code.offset(code.offset("%result", interval, self.recorded), self.recorded)
                move(given, 0, self.recorded, record, path, inward=False)
            move(given, 0, carried, "%rows", own, inward=False)
        code.lines += ["br label %end", "end:"]
        return code.function("scan", PARAMETERS)
