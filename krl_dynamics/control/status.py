"""How a controller's latest step went."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Status:
    """A controller has a new one after each `step` or `act`."""

    feasible: bool = True  # Whether the plan is finite and meets every constraint.
    violations: Mapping[str, float] = field(default_factory=dict)  # By constraint, how far the plan passes it.
    iterations: int = 0  # Rounds of search and of refinement.
    seconds: float = 0.0  # By the wall clock.
    overrun: bool = False  # Whether that is longer than the budget or, without one, the control period.
    overruns: int = 0  # How many there have been since the reset.
    missing: tuple[str, ...] = ()  # The readings that were NaN or left out.
    rejected: tuple[str, ...] = ()  # The readings that were too far from the estimate to be believed.
    blind: bool = False  # Whether there is no estimate of the state, so that the last input is held.

    def __str__(self) -> str:
        broken = ", ".join(f"{text} by {excess:.3g}" for text, excess in self.violations.items())
        parts = [
            "feasible" if self.feasible else f"infeasible: {broken or 'no plan is finite'}",
            f"{self.iterations} iterations in {1e3 * self.seconds:.2g} ms",
            self.overruns and f"{self.overruns} overruns",
            self.missing and f"missing: {', '.join(self.missing)}",
            self.rejected and f"rejected: {', '.join(self.rejected)}",
            self.blind and "no estimate, so the last input is held",
        ]
        return "; ".join(part for part in parts if isinstance(part, str))
