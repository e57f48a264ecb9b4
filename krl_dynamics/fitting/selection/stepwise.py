"""Stepwise selection of memories and terms: forward steps, then steps that drop or exchange an earlier one.

The likelihood ranks the moves, since it is cheap and sharp. Cross-validation decides on each.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeGuard

from krl_dynamics.fitting.selection import memory
from krl_dynamics.fitting.selection.candidates import Candidate, measures_velocity
from krl_dynamics.fitting.selection.contest import Contest, each
from krl_dynamics.fitting.selection.extensions import TERMS
from krl_dynamics.fitting.selection.judge import Judged
from krl_dynamics.fitting.shooting.restarts import POOR
from krl_dynamics.residual.selection import clearly_better, typical_error
from krl_dynamics.residual.subsets import PRICE
from krl_dynamics.simulation.holds import HOLDS

Move = tuple[float, str, Candidate | None]  # Its evidence, its kind, and its fit unless it is one of `TERMS`.


def select(contest: Contest, choose_hold: bool) -> None:
    """Improve the best candidate until no move does."""
    # A slow state can stand in for a sensor's offset, and would mislead every later step.
    if typical_error(contest.best.free_runs) > POOR:
        evidence, found = contest.extensions.screened(_likeliest(contest, contest.best), "offsets")
        if evidence > 0 and _passes(judged := contest.admitted(found), contest, False):
            contest.choose(judged)
    kinds = [*memory.KINDS, *["timing"] * measures_velocity(contest.best.iterate)]
    shown = _forward(contest, kinds, choose_hold)
    visited: list[list[str]] = []
    while _revised(contest, shown, visited):
        _forward(contest, [], False)


def other_holds(candidate: Candidate) -> list[str]:
    """The moves to another hold."""
    record = candidate.iterate.record
    return [f"{hold} hold" for hold in HOLDS if record.varied.any() and hold != record.hold]


def _forward(contest: Contest, kinds: list[str], choose_hold: bool) -> list[str]:
    """Add one kind at a time. Returns the kinds that showed any evidence.

    One that fails is tried again after the next addition, since a larger fault may have hidden its gain.
    """
    terms, shown, start = list(TERMS), set[str](), contest.best
    while not (best := contest.best).negligible:
        contest.progress("Fitting a residual: dead times, lags, hidden states and usual terms")
        first, moves = best is start, list[Move]()
        if not best.exact:
            base = _likeliest(contest, best)
            holds = other_holds(base) if choose_hold and not first and not contest.judge.feedback else []
            sought = terms[-1:] if best.candidate.terms else terms
            tried = [*(kind for kind in kinds if kind not in base.kinds), *holds, *sought]
            # A term can bias a free run and yet hardly show from one sample to the next.
            moves += [move for move in _screened(contest, base, tried) if move[0] > 0 or move[1] == "terms"]
            shown |= {kind for _, kind, _ in moves}
            kinds = [kind for kind in kinds if first or kind in [move[1] for move in moves]]
        else:
            moves += [(0.0, kind, None) for kind in terms[-1:]]
        for _, kind, found in _in_order(moves):
            terms = [other for other in terms if other != kind]
            judged = contest.admitted(found) if found else contest.with_terms(best, kind)
            if _passes(judged, contest, kind in TERMS):
                if kind in memory.FORCES and "terms" in terms and (plain := _as_terms(contest, judged)):
                    judged, kind = plain, "terms"
                contest.choose(judged)
                terms = list(TERMS[TERMS.index(kind) + 1 :] if kind in TERMS else TERMS)
                break
        else:
            break
    return [kind for kind in memory.KINDS if kind in shown]


def _passes(judged: Judged | None, contest: Contest, terms: bool) -> TypeGuard[Judged]:
    best = contest.best
    return judged is not None and contest.improves(judged, best) and (not terms or contest.corroborated(judged, best))


def _as_terms(contest: Contest, judged: Judged) -> Judged | None:
    """Terms that do as well as a state which adds a force. A quick state is a friction or a gain in disguise."""
    plain = contest.with_terms(contest.best)
    return plain if _passes(plain, contest, True) and not contest.improves(judged, plain, clearly_better) else None


def _revised(contest: Contest, shown: list[str], visited: list[list[str]]) -> bool:
    """Drop a memory that later additions have made needless, or exchange it for a kind that suits them better.

    The one that came first has stood in for all that was missing, so it need not be any of the real ones. A simpler
    model is taken unless it is clearly worse, and any other only if it is clearly better.
    """
    best, extensions = contest.best, contest.extensions
    visited.append(sorted(kinds := best.candidate.kinds))
    if not kinds:
        return False
    contest.progress("Fitting a residual: dropping or exchanging what has been added")
    base, moves = _likeliest(contest, best), list[Move]()
    for kind, rest in zip(kinds, each(contest.n_jobs, extensions.without, [(base, own) for own in kinds]), strict=True):
        if rest is None:
            continue
        evidence = extensions.evidence(base.iterate, rest.iterate)
        if not (rest.kinds or rest.terms):
            # Every exchange has been tried on the bare formula. But the memory may only have freed its fit from a
            # local minimum.
            moves += [(evidence, "drop", rest)] * (evidence > 0)
            continue
        moves += [(evidence, "drop", rest)] * (sorted(rest.kinds) not in visited)
        others = [own for own in shown if own not in kinds and sorted([*rest.kinds, own]) not in visited]
        others = [own for own in others if memory.SIZES[own] <= memory.SIZES[kind]]
        exchanged = [found for _, _, found in _screened(contest, rest, others) if found]
        exchanges = [(extensions.evidence(base.iterate, found.iterate), "exchange", found) for found in exchanged]
        moves += [move for move in exchanges if move[0] > PRICE / 2]
    for *_, found in _in_order(moves):
        judged = contest.admitted(found)
        if not judged or not contest.improves(judged, contest.formula):
            continue
        if _size(judged.candidate) < _size(best.candidate):
            taken = not contest.improves(best, judged, clearly_better)
        else:
            taken = contest.improves(judged, best, clearly_better)
        if taken:
            contest.choose(judged)
            return True
    return False


def _size(candidate: Candidate) -> int:
    return sum(memory.SIZES[kind] for kind in candidate.kinds)


def _likeliest(contest: Contest, judged: Judged) -> Candidate:
    """A candidate with its values by the likelihood."""
    iterate = judged.by(True).iterate
    iterate = iterate if iterate.filtered else contest.judge.estimator.by(True).fit(iterate, None, 4)
    return replace(judged.candidate, iterate=iterate)


def _screened(contest: Contest, base: Candidate, kinds: Sequence[str]) -> list[Move]:
    results = each(contest.n_jobs, contest.extensions.screened, [(base, kind) for kind in kinds])
    return [(evidence, kind, found) for kind, (evidence, found) in zip(kinds, results, strict=True)]


def _in_order(moves: list[Move]) -> Iterator[Move]:
    """By falling evidence, but for the first in the list where several have nearly as much."""
    while moves:
        most = max(move[0] for move in moves)
        yield moves.pop(next(i for i, move in enumerate(moves) if move[0] >= most - PRICE))
