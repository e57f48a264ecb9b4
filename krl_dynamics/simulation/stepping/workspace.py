"""The stepper contract: the one structure that the driver and a stepper share, and the ways to use it from Numba.

A stepper is two functions of a `Workspace`, each compiled by itself and called by its address:

- `attempt` takes a step of length `h` from `t`, `x` and its `rate`. It sets `after`, its `next_rate`, the `stages`,
  and an `error` that is at most 1 if the step is good. An adaptive one also sets `wish`, the next step's length.
- `interpolant` then sets `dense`, the `degree` vectors F of x(θ) = x + θ(F₀ + (1 − θ)(F₁ + θ(F₂ + (1 − θ)(F₃ + …)))).

Vectors have `width` entries: the states, then zeros up to a multiple of four. The structure holds bare pointers, which
cost nothing to pass, so whoever fills it keeps the arrays alive.
"""

import ctypes

from krl_dynamics.base.jit import Complexes, Doubles, Integers, inner
from krl_dynamics.simulation.stepping.primitives import Handle, at, copy, invoke, mix

RUNNING = -1  # The status of a row that has not ended.
PEAK_SHARE = 1e-4  # A state's error is judged against at least this share of the largest size that it has had.
# What `taping` keeps, and the kinds of record. Each record ends with a time, a length, an index, a row and its kind.
NOTHING, JUMPS, EVERYTHING = range(3)
STEP, STIFF_STEP, JUMP, OUTPUT = range(4)
TRAILER = 5


class Workspace:
    """All that one thread needs to run its rows."""

    # The problem. A kernel's input `z` is the time, the state, the inputs, the parameters and the modes.
    n: int
    width: int
    lanes: int  # The rows that are one system here. Each of a kernel's inputs and outputs has an entry for each.
    z: Doubles
    state: Doubles
    u: Doubles
    theta: Doubles
    mode: Doubles
    inputs: int
    powers: int
    parameters: int
    rates: Handle
    jacobian: Handle
    origin: float
    rtol: float
    peak_share: float
    depths: Doubles  # By state: the factor on its absolute tolerance in an explicit step.
    max_steps: int

    # The rows, and where their results go.
    row: int
    last: int
    count: int  # Of output times.
    times: Doubles
    starts: Doubles
    thetas: Doubles
    theta_stride: int
    series: Doubles
    series_stride: int
    atols: Doubles
    limits: Doubles  # Each row's longest step.
    paths: Doubles
    peaks: Doubles
    reports: Doubles  # For each row: its status, time, detail and number of steps.

    # The row in hand.
    status: int
    detail: float
    budget: int  # Attempts until the driver returns to Python.
    steps: int
    judged: int  # The step, and then the time, at which the pace was last judged.
    milestone: float
    slow: int
    output: int
    interval: int  # Whose input polynomial applies.
    polynomial: Doubles
    end: float  # Where the input next changes.
    limit: float  # A length that the next step must not pass.
    landing: int  # Whether steps end on the output times.
    every_interval: int  # Whether equal inputs stay apart, since each has a derivative of its own.
    first: float  # The first step, as a share of the first gap.
    atol: Doubles
    peak: Doubles

    # The step in hand.
    attempt: int
    interpolant: int
    t: float
    h: float
    reached: float
    wish: float
    error: float
    fresh: int  # Whether the field has jumped since the last step, so that nothing of that step still applies.
    rejected: int
    degree: int
    x: Doubles
    rate: Doubles
    after: Doubles
    next_rate: Doubles
    stages: Doubles
    dense: Doubles
    zero: Doubles
    spare: Doubles

    # A Runge-Kutta tableau with `size` columns. Row `stage_count` of `a` holds the weights of the result.
    fixed: int
    parts: int  # Each fixed step is cut into this many.
    implicit: int
    split: int  # A partitioned method has a second table, for this many leading states.
    size: int
    stage_count: int
    a: Doubles
    c: Doubles
    estimates: Doubles
    dense_rows: int
    exponent: float
    stability: float  # A step times the largest eigenvalue, above which the problem looks stiff.

    # Radau's method, and the choice between it and the explicit one.
    may_switch: int
    worth_switching: int  # The explicit steps that must be left.
    stiff: int
    changing: int
    evidence: int
    patience: int
    explicit_step: float
    stiff_attempt: int
    stiff_interpolant: int
    nodes: int
    collocation: Doubles
    spectrum: Complexes
    order: Integers  # These three describe the `Band` that `slopes` and each of the `factors` lie in.
    reach: int
    row_stride: int
    slopes: Doubles
    factors: Complexes
    pivots: Integers
    solved: Complexes
    residuals: Doubles
    factored: float  # The step for which `factors` hold; 0 if none.
    aged: int  # 0 if `slopes` are those of this step's start, 1 if they are older, and 2 if they need renewing.
    previous: float

    # Switches and events.
    switches: int
    first_event: int
    events: int
    kinked: int
    aimed: int  # Whether the step was taken again, to end on a crossing.
    short: int  # Whether the last one was, and fell short.
    locate: int
    settle: int
    kinds: Integers  # For each switch: its kind, whether it has a direction, and whether it depends on time alone.
    free_rates: Handle
    sliding_rates: Handle  # While only slides are held.
    held_rates: Handle
    margins: Handle
    free_margins: Handle
    sliding_margins: Handle
    held_margins: Handle
    facts: Handle
    margin: Doubles  # The margins and then the guards, at the present state.
    slack: Doubles
    samples: Doubles
    known: Doubles
    former: Doubles
    pending: Doubles
    before: Doubles
    crossed: int
    share: float
    touched: float
    stride: float
    latest: float
    calm: float
    quick: int
    endless: float
    forced: int
    chattered: int

    # The tape, and the reverse pass over it.
    taping: int
    tape: Doubles
    taped: int
    room: int
    pullback: Handle
    stiff_pullback: Handle
    jump_pullback: Handle
    outer: Handle  # It adds the outer products in `factor_rows` rows of `factors_out` to `by_weights`.
    jump_outer: Handle
    keep: int  # How many values of networks' layers each stage puts on the tape.
    kept: Doubles  # For each stage: its rate, and then those.
    recalled: Doubles  # Their place in `z`.
    seed: Doubles
    adjoint: Doubles
    transposed: Doubles
    factors_out: Doubles
    factor_size: int
    factor_rows: int
    gathered: int  # The rows that are enough to multiply out.
    seeds: Doubles
    by_start: Doubles
    by_theta: Doubles
    by_series: Doubles
    by_weights: Doubles
    stiff_reverse: int


FIELDS = {name: place for place, name in enumerate(Workspace.__annotations__)}


class Structure(ctypes.Structure):
    """A `Workspace` as Python sees it, with pointers as numbers."""

    _fields_ = tuple(
        (name, ctypes.c_double if kind is float else ctypes.c_int64) for name, kind in Workspace.__annotations__.items()
    )


@inner
def place(s: Workspace, t: float) -> None:
    """Put a time since the origin into `z`, with the inputs then. Inputs that are held are there already."""
    s.z[0], lane = s.origin + t, 1
    while lane < s.lanes:
        s.z[lane], lane = s.z[0], lane + 1
    if s.powers > 1:
        since, i = t - s.times[s.interval], 0
        while i < s.inputs:
            value, power = 0.0, s.powers
            while power:
                power -= 1
                value = value * since + s.polynomial[power * s.inputs + i]
            s.u[i] = value
            i += 1


@inner
def evaluate(s: Workspace, t: float, out: Doubles, stage: int) -> None:
    """The rate at that time and `state`. Stage 0 is the step's start, and `stage_count` its end."""
    place(s, t)
    if s.keep:
        own = at(s.kept, stage * (s.width + s.keep))
        invoke(s.rates, s.z, own)
        copy(out, own, s.n)
    else:
        invoke(s.rates, s.z, out)


@inner
def move(out: Doubles, values: Doubles, count: int) -> None:
    """Copy many numbers, whose count is a multiple of four."""
    mix(out, values, 0.0, values, 0, values, count)


@inner
def interpolate(s: Workspace, share: float, out: Doubles) -> None:
    """The state at a share of the step, from `dense`."""
    product = 1.0
    for j in range(s.degree):
        product *= 1 - share if j & 1 else share
        s.spare[j] = product
    mix(out, s.x, 1.0, s.spare, s.degree, s.dense, s.width)


@inner
def largest(s: Workspace, errors: Doubles) -> float:
    """The largest of the states' errors, each over what the tolerances allow it. NaN counts as infinite."""
    worst = total = 0.0
    for i in range(s.n):
        floor = s.atol[i] + s.rtol * s.peak_share * s.peak[i]
        floor = floor * s.depths[i] + 1e-300 if s.peak_share and not s.stiff else floor
        ratio = abs(errors[i]) / (floor + s.rtol * max(abs(s.x[i]), abs(s.after[i])))
        worst, total = max(worst, ratio), total + ratio
    return worst if total < 1e300 else 1e300
