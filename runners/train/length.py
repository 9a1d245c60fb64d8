"""How long a run is: its planned updates, and then more for as long as validation improves.

Each decision follows from the settings and the scores up to its update, so a resumed run makes the same one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from armkit.runners.policy.checkpoints import Score, merit
from armkit.runners.train.config import FrameworkConfig

_SOLVED = 0.975
"""At most one failure in 40, by the best checkpoint, since that is the one that a run delivers."""
_DECIDE_EVERY, _PATIENCE = 2, 6
"""In validations: the time between decisions, and the time without a new best score that ends a run."""


class Decision(NamedTuple):
    stops: bool
    message: str


@dataclass(frozen=True)
class Length:
    framework: FrameworkConfig
    most: int
    """The updates that the run may reach, which are the planned ones if it cannot extend itself."""

    @property
    def extends(self) -> bool:
        return self.most > self.framework.training_iterations

    def next_end(self, update: int) -> int:
        """The first update after this one at which the run may end."""
        if update < self.framework.training_iterations or not self.extends:
            return self.framework.training_iterations
        period = _DECIDE_EVERY * self.framework.eval_freq
        return min((update // period + 1) * period, self.most)

    def may_end_at(self, update: int) -> bool:
        return update == self.next_end(update - 1)

    def falls_on(self, period: int, update: int) -> bool:
        """Whether something that is done every `period` updates, and wherever the run may end, is due."""
        return update > 0 and (update % period == 0 or self.may_end_at(update))

    def decide(self, update: int, scores: Sequence[Score]) -> Decision | None:
        """None if this is no update to end at, or if its score is needed and not yet known."""
        if not self.extends:
            return (
                Decision(True, f"The run has made all its {update} updates.") if update >= self.most else None
            )
        if update >= self.most:
            return Decision(True, f"Stopping at update {update}: its budget allows no more.")
        so_far = {int(row["update"]): row for row in scores if row["update"] <= update}
        if not (self.may_end_at(update) and update in so_far):
            return None
        # Equalling the best score is no improvement, so the earliest counts.
        best = max(sorted(so_far), key=lambda each: merit(so_far[each]))
        if (success := so_far[best].get("success_rate", 0)) >= _SOLVED:
            return Decision(True, f"Stopping at update {update}: solved, with {success:.1%} in validation.")
        if update - best >= _PATIENCE * self.framework.eval_freq:
            return Decision(True, f"Stopping at update {update}: validation has not improved since {best}.")
        return Decision(
            False,
            f"Going on to update {self.next_end(update)} of at most {self.most}: validation last improved "
            f"at {best}.",
        )
