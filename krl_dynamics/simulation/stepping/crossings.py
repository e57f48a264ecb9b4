"""Finding the first instant within a step at which a switch's margin turns negative, however briefly it does.

The margins are sampled along the step's interpolant, in pieces. A piece is halved while its curvature could hide a
crossing between the samples, and the first crossing that shows is then bracketed down to round-off.
"""

from krl_dynamics.base.jit import Doubles, inner
from krl_dynamics.simulation.stepping.primitives import at, copy, invoke
from krl_dynamics.simulation.stepping.workspace import Workspace, interpolate, place
from krl_dynamics.simulation.switches import CONTACT, KINK

CALM_STEPS = 100  # A switch has stopped chattering after this many steps without a crossing.
SHORTEST_PIECE = 1e-13  # Of a step.
PACE_PIECES, LEAST_PACE = 1024, 1e-6  # A search that is slower, in steps for each piece, is following round-off.


@inner
def _sample(s: Workspace, share: float, out: Doubles) -> bool:
    """The margins and the guards at a share of the step, and whether any switch has crossed there."""
    if share < 1:
        interpolate(s, share, s.state)
    else:
        copy(s.state, s.after, s.n)
    place(s, s.t + share * s.h if share < 1 else s.reached)
    invoke(s.margins, s.z, out)
    crossed = False
    for k in range(s.switches):
        crossed |= out[k] < s.slack[k]
    return crossed


@inner
def _doubtful(s: Workspace) -> bool:
    """Whether a margin bends too much over the piece's four samples to be sure of it between them."""
    size, doubtful = 2 * s.switches, False
    for k in range(s.switches):
        a, b, c, d = s.margin[k], s.samples[k], s.samples[size + k], s.samples[2 * size + k]
        bend = max(abs(a - 2 * b + c), abs(b - 2 * c + d))
        lowest = min(min(a, b), min(c, d)) - s.slack[k]
        steady = max(min(min(b - a, c - b), d - c), min(min(a - b, b - c), c - d))
        doubtful |= lowest < bend and steady < bend
    return doubtful


@inner
def _bracket(s: Workspace, low: float, high: float, beyond: Doubles) -> None:
    """Close in on a crossing by the Illinois rule. `margin` holds at `low`, and `beyond` at `high`."""
    size, trial = 2 * s.switches, at(s.samples, 6 * s.switches)
    resolution = 2.3e-16 * (1 + s.t / s.h)
    near, far, side, tries = 1.0, 1.0, 0, 0
    while high - low > 2 * resolution:
        part, tries = 1.0, tries + 1
        for k in range(s.switches):
            if beyond[k] < s.slack[k]:
                room = near * (s.margin[k] - s.slack[k])
                part = min(part, room / (room + far * (s.slack[k] - beyond[k])))
        part = part if 0 <= part <= 1 and (tries < 8 or tries & 1) else 0.5
        share = min(max(low + part * (high - low), low + resolution), high - resolution)
        if _sample(s, share, trial):
            copy(beyond, trial, size)
            high, near, far, side = share, near / 2 if side > 0 else near, 1.0, 1
        else:
            copy(s.margin, trial, size)
            low, near, far, side = share, 1.0, far / 2 if side < 0 else far, -1
    s.touched = s.t + (low if s.margin[s.switches - 1] == 0 else high) * s.h
    copy(s.margin, beyond, size)
    s.share, s.crossed = high, 1


def locate(s: Workspace) -> None:
    """Set `crossed`, and `share` to just past the crossing. Without one, `margin` moves on to the step's end."""
    size, start, shortest = 2 * s.switches, 0.0, SHORTEST_PIECE
    if s.forced:
        s.crossed, s.touched = _sample(s, 1.0, s.margin), s.reached
        s.forced = CALM_STEPS if s.crossed else s.forced - 1
        return
    if s.aimed:  # The margins are still those of the crossing that a longer step found.
        copy(s.state, s.x, s.n)
        place(s, s.t)
        invoke(s.margins, s.z, s.margin)
    pieces, milestone = 0, 0.0
    while start < 1:
        pieces += 1
        if not pieces % PACE_PIECES:
            pace, milestone = (start - milestone) / PACE_PIECES, start
            shortest = max(shortest, 100 * pace) if pace < LEAST_PACE else shortest
        length = min(max(s.stride / s.h, shortest), 1 - start)
        end, first = start + length if length < 1 - start else 1.0, 3
        for j in range(3):
            if _sample(s, start + length * (j + 1) / 3 if j < 2 else end, at(s.samples, j * size)):
                first = min(first, j)
        if _doubtful(s):
            if length > shortest:
                s.stride = length * s.h / 2
                continue
            shortest *= 4  # What is still in doubt at this length is round-off, which must not hold up the search.
        if first:
            copy(s.margin, at(s.samples, (first - 1) * size), size)
        if first < 3:
            high = start + length * (first + 1) / 3 if first < 2 else end
            _bracket(s, start + length * first / 3, high, at(s.samples, first * size))
            return
        start, s.stride = end, max(s.stride, 2 * length * s.h)
    for k in range(s.switches):
        if s.kinds[3 * k] == KINK:
            s.slack[k] /= 2
        elif s.kinds[3 * k] != CONTACT or s.margin[k] > 0:
            s.slack[k] = max(s.slack[k], min(s.margin[k], 0.0))
