"""How a row of a rollout ended."""

FINISHED = 0
DIVERGED = 1  # The state grew without bound, or no step was short enough.
NOT_CONVERGED = 2  # An implicit step's iteration did not settle.
STALLED = 3  # At its pace it would need more than `max_steps`.
EVENT = 4  # It met the event that ends it.
UNDEFINED = 5  # A rate is NaN.
STIFF = 6  # As STALLED, because stability limits an explicit method's step.
ENDLESS = 7  # An event fires again and again with no time between.

HUGE = 1e150  # A state beyond this has diverged: its square is about to overflow.
