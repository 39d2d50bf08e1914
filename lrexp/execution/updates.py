"""What a job will do at each step, and how many steps two jobs have in common."""

from dataclasses import dataclass

from lrexp.trace import Floats
from lrexp.training.pauses import Pauses

# Fewer updates than this take less time than saving and loading a snapshot.
LEAST_SHARED = 5


@dataclass(frozen=True, eq=False)
class Updates:
    """A job's rates, momenta and pauses, before it trains."""

    # The rate and both betas, or SGD's momentum, shaped (update, group, 3)
    settings: Floats
    pauses: Pauses
    # The optimizer's resolved keys, which may refer to the length or the schedule
    optimizer: str = ""
    # True for a schedule-free optimizer, whose weights move after an update if the next has another momentum
    looks_ahead: bool = False

    @property
    def end(self) -> int:
        return self.pauses.end

    def common_steps(self, other: "Updates") -> int:
        """The number of updates that both jobs start with. 0 if they are too few to be worth sharing."""
        if self.optimizer != other.optimizer:
            return 0
        steps = min(len(self.settings), len(other.settings))
        differs = (self.settings[:steps] != other.settings[:steps]).any(axis=(1, 2))
        common = (int(differs.argmax()) if differs.any() else steps) - self.looks_ahead
        return common if common >= LEAST_SHARED else 0
