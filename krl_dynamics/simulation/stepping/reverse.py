"""The reverse pass over a tape: the exact derivative of the steps that were taken, and of the jumps between them.

For a Runge-Kutta step with stages Y_j and the adjoint λ of its result,

    K̄_j = h (b_j λ + Σ_i a_ij Ȳ_i),   Ȳ_j = f′(Y_j)ᵀ K̄_j,   λ ← λ + Σ Ȳ_j.

A pullback kernel gives Ȳ_j, then the derivatives by the inputs and the parameters, then the vectors whose outer
products are those by the weights. Its outputs go into the rows of a buffer, which `outer` multiplies out.
"""

from krl_dynamics.base.jit import Doubles, inner
from krl_dynamics.simulation.methods import MAX_ITERATIONS, SCALE_FLOOR, STALLED
from krl_dynamics.simulation.stepping.fixed import combine
from krl_dynamics.simulation.stepping.primitives import Handle, at, copy, invoke, mix, run
from krl_dynamics.simulation.stepping.radau import LEFT, RIGHT, STAGES, TRANSPOSED, correct, factor
from krl_dynamics.simulation.stepping.workspace import JUMP, OUTPUT, STEP, TRAILER, Workspace, move, place


def reverse(s: Workspace) -> None:
    """Read the tape backwards, until it is empty or `budget` records are done."""
    width = s.width
    while s.taped and s.budget:
        s.taped, s.budget = s.taped - TRAILER, s.budget - 1
        trailer = at(s.tape, s.taped)
        s.t, s.h, s.interval, s.row, kind = trailer[0], trailer[1], int(trailer[2]), int(trailer[3]), trailer[4]
        if kind == OUTPUT:
            _output(s, s.interval)
            continue
        s.polynomial = at(s.series, s.row * s.series_stride + s.interval * s.powers * s.inputs)
        copy(s.u, s.polynomial, s.inputs)
        copy(s.theta, at(s.thetas, s.row * s.theta_stride), s.parameters)
        modes = 4 * s.switches + 1 if kind == JUMP else s.switches
        s.taped -= modes
        copy(s.mode, at(s.tape, s.taped), modes)
        s.taped -= width * (1 if kind == JUMP else 1 + s.stage_count if kind == STEP else 1 + STAGES)
        if kind == JUMP:
            _jump(s)
        elif kind == STEP:
            _step(s)
        else:
            run(s.stiff_reverse, s)
        if s.factor_rows >= s.gathered:
            _multiply_out(s, s.outer)
    _multiply_out(s, s.outer)


@inner
def _multiply_out(s: Workspace, outer: Handle) -> None:
    if s.factor_rows:
        invoke(outer, s.factors_out, s.by_weights)
    s.factor_rows = 0


@inner
def _output(s: Workspace, index: int) -> None:
    seed = at(s.seeds, (s.row * s.count + index) * s.n)
    for i in range(s.n):
        if index:
            s.adjoint[i] += seed[i]
        else:
            s.by_start[s.row * s.n + i], s.adjoint[i] = s.adjoint[i] + seed[i], 0.0


@inner
def _gather(s: Workspace, out: Doubles, t: float) -> None:
    """Add a pullback's derivatives by the inputs' polynomials and by the parameters."""
    for i in range(s.parameters):
        s.by_theta[s.row * s.theta_stride + i] += out[s.width + s.inputs + i]
    target, power = at(s.by_series, s.row * s.series_stride + s.interval * s.powers * s.inputs), 1.0
    for p in range(s.powers * s.every_interval):
        for i in range(s.inputs):
            target[p * s.inputs + i] += power * out[s.width + i]
        power *= t - s.times[s.interval]


@inner
def _jump(s: Workspace) -> None:
    _multiply_out(s, s.outer)
    out = s.factors_out
    copy(s.state, at(s.tape, s.taped), s.n)
    copy(s.seed, s.adjoint, s.n)
    place(s, s.t)
    invoke(s.jump_pullback, s.z, out)
    copy(s.adjoint, out, s.n)
    _gather(s, out, s.t)
    s.factor_rows = 1
    _multiply_out(s, s.jump_outer)


@inner
def _moved(s: Workspace, change: Doubles, values: Doubles) -> float:
    """The largest entry of a change, relative to the adjoint and to the values that changed."""
    floor, worst = 1e-300, 0.0
    for i in range(s.n):
        floor = max(floor, SCALE_FLOOR * (abs(s.adjoint[i]) + abs(values[i])))
    for i in range(s.n):
        worst = max(worst, abs(change[i]) / (floor + abs(s.adjoint[i]) + abs(values[i])))
    return worst


@inner
def _step(s: Workspace) -> None:
    """`stages` holds each Ȳ and then λ. An implicit method's are iterated, as its stages were."""
    width, last, x = s.width, s.stage_count, at(s.tape, s.taped)
    outs, older, previous = at(s.factors_out, s.factor_rows * s.factor_size), 1e300, 1e300
    s.taped -= last * s.keep
    for j in range(last * s.implicit):
        copy(at(s.stages, j * width), s.zero, s.n)
    copy(at(s.stages, last * width), s.adjoint, s.n)
    for _ in range(MAX_ITERATIONS):
        change = 0.0
        for back in range(last):
            j = last - 1 - back
            first, out, own = 0 if s.implicit else j + 1, at(outs, j * s.factor_size), at(s.stages, j * width)
            combine(
                s, s.seed, s.zero, at(s.transposed, j * s.size + first), last + 1 - first, at(s.stages, first * width)
            )
            combine(s, s.state, x, at(s.a, j * s.size), last if s.implicit else j, at(x, width))
            place(s, s.t + s.c[j] * s.h)
            move(s.recalled, at(s.tape, s.taped + j * s.keep), s.keep)
            invoke(s.pullback, s.z, out)
            if s.implicit:
                for i in range(s.n):
                    own[i] -= out[i]
                change = max(change, _moved(s, own, out))
            copy(own, out, s.n)
        if change < 1e-15 or older <= change < STALLED:
            break
        previous, older = change, previous
    for j in range(last):
        _gather(s, at(outs, j * s.factor_size), s.t + s.c[j] * s.h)
        for i in range(s.n):
            s.adjoint[i] += s.stages[j * width + i]
    s.factor_rows += last


def stiff_reverse(s: Workspace) -> None:
    """A Radau step, whose K̄ solve A⁻ᵀK̄/h = Ȳ + (0, …, 0, λ). That is Newton's system, transposed."""
    n, width, x = s.n, s.width, at(s.tape, s.taped)
    outs, previous = at(s.factors_out, s.factor_rows * s.factor_size), 1e300
    for i in range(n):
        s.state[i] = x[i] + x[(1 + STAGES // 2) * width + i]
    place(s, s.t + s.collocation[STAGES // 2] * s.h)
    invoke(s.jacobian, s.z, s.slopes)
    factor(s, 1, s.row_stride)
    for j in range(STAGES):
        copy(at(s.stages, j * width), s.zero, n)
    for _ in range(MAX_ITERATIONS):
        for j in range(STAGES):
            out, residual = at(outs, j * s.factor_size), at(s.residuals, j * width)
            for i in range(n):
                s.state[i], s.seed[i] = x[i] + x[(1 + j) * width + i], s.stages[j * width + i]
            place(s, s.t + s.collocation[j] * s.h)
            invoke(s.stiff_pullback, s.z, out)
            mix(residual, out, -1 / s.h, at(s.collocation, TRANSPOSED + j * STAGES), STAGES, s.stages, width)
        for i in range(n):
            s.residuals[(STAGES - 1) * width + i] += s.adjoint[i]
        correct(s, at(s.spectrum, RIGHT), at(s.spectrum, LEFT), s.stages)
        change = size = 0.0
        for i in range(STAGES * width):
            change, size = change + abs(s.residuals[i]), size + abs(s.stages[i])
        if not 1e-14 * size < change < previous:
            break
        previous = change
    copy(s.adjoint, s.zero, n)
    for j in range(STAGES):
        _gather(s, at(outs, j * s.factor_size), s.t + s.collocation[j] * s.h)
        mix(s.adjoint, s.adjoint, 1 / s.h, at(s.collocation, TRANSPOSED + j * STAGES), STAGES, s.stages, width)
    s.factor_rows += STAGES
