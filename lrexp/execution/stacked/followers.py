"""The jobs of a stack that need no row yet, because another job makes the same updates."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from lrexp.execution.shared.plan import Plan
from lrexp.execution.shared.snapshot import NOT_LEARNT
from lrexp.stepping.tracing import is_built_in
from lrexp.training.loop import is_tiny
from lrexp.training.trainer import Trainer

# A job that gets a row makes the stack anew. That pays only if it has done without for this share of its run.
LEAST_SHARE = 0.2


class Followers:
    """Each follows the earlier job with which it has the most steps in common, until their rates part."""

    def __init__(self, trainers: Sequence[Trainer]) -> None:
        # For each, that job and the number of those steps
        self._sources: dict[Trainer, tuple[Trainer, int]] = {}
        families: dict[Hashable, list[Trainer]] = defaultdict(list)
        for trainer in filter(_may_share, trainers):
            families[trainer.state.prepared, trainer.state.config.lr, _optimizer_keys(trainer)].append(
                trainer
            )
        for family in (each for each in families.values() if len(each) > 1):
            plans = {trainer: Plan.of(trainer.state, "") for trainer in family}
            for index, trainer in enumerate(family[1:], start=1):
                common = {
                    other: _common_steps(trainer, plans[trainer], plans[other]) for other in family[:index]
                }
                source = max(common, key=common.__getitem__)
                if common[source] >= LEAST_SHARE * trainer.end_step:
                    self._sources[trainer] = source, common[source]

    def __contains__(self, trainer: Trainer) -> bool:
        return trainer in self._sources

    def __len__(self) -> int:
        return len(self._sources)

    def leaders(self) -> dict[Trainer, Trainer]:
        """For each follower, the job whose row it uses."""
        found: dict[Trainer, Trainer] = {}
        for trainer, (source, _) in self._sources.items():
            found[trainer] = found.get(source, source)
        return found

    def next_pause(self, step: int) -> list[int]:
        """For each follower, the first later step at which it pauses or needs a row."""
        return [min(trainer.next_pause(step), common) for trainer, (_, common) in self._sources.items()]

    def catch_up(self) -> None:
        """Gives each follower the updates that its leader has made."""
        for trainer, leader in self.leaders().items():
            state, ahead = trainer.state, leader.state
            if state.step < ahead.step:
                rates = ahead.history.rates[len(state.history.rates) :]
                state.record(rates, ahead.history.losses[state.step :])
                state.position = ahead.position
                assert is_built_in(state.scheduler)
                state.scheduler.seek(state.step)
                trainer.took_over()

    def parting(self) -> list[Trainer]:
        """Those that go on from this step with rates of their own."""
        return [
            trainer
            for trainer, (_, common) in self._sources.items()
            if trainer.state.step == common and not trainer.has_ended
        ]

    def remove(self, trainer: Trainer) -> None:
        """For a job that has got a row, or has ended."""
        del self._sources[trainer]


def _may_share(trainer: Trainer) -> bool:
    state = trainer.state
    # On a GPU, a tiny model's row costs next to nothing.
    is_worth_it = state.device.type == "cpu" or not is_tiny(state)
    from_start = trainer.resume_point is None and not state.range_test
    # Tracing any other scheduler would use it up.
    return state.config.share_steps and from_start and is_built_in(state.scheduler) and is_worth_it


def _optimizer_keys(trainer: Trainer) -> str:
    groups = trainer.state.optimizer.param_groups
    return repr([{key: each for key, each in group.items() if key not in NOT_LEARNT} for group in groups])


def _common_steps(trainer: Trainer, plan: Plan, other: Plan) -> int:
    common = plan.common_steps(other)
    if next(trainer.state.model.buffers(), None) is None:
        return common
    # A validation may change a buffer.
    return min(common, plan.pauses.eval_every or common, other.pauses.eval_every or common)
