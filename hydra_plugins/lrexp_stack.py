"""The Hydra launcher and sweepers of lrexp. Every Hydra app imports this file, so it imports little."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class StackLauncher(Launcher):
    """Trains the jobs that it can as one stacked model, and the others one by one."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._sweep = (hydra_context, task_function, config)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from lrexp.launch.launcher import launch_jobs

        return launch_jobs(*self._sweep, job_overrides, initial_job_idx)


class StackSweeper(Sweeper):
    """Hydra's grid, without composing every job a second time, or else the search of `lr=auto`."""

    def __init__(self, max_batch_size: int | None, params: Mapping[str, str] | None = None) -> None:
        self._max_batch_size = max_batch_size

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.config, self._task_function = hydra_context, config, task_function
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def sweep(self, arguments: list[str]) -> None:
        from lrexp.launch.sweeper import Batches, run_sweep

        assert self.launcher is not None and self.config is not None
        batches = Batches(self.launcher, self.validate_batch_is_legal, self._max_batch_size)
        run_sweep(self._task_function, self.config, arguments, batches)

    def validate_batch_is_legal(self, batch: Sequence[Sequence[str]]) -> None:
        # Our launcher checks all jobs before it starts one. By name, because Hydra loads a plugin twice.
        if type(self.launcher).__name__ != StackLauncher.__name__:
            super().validate_batch_is_legal(batch)


class AppSweeper(Sweeper):
    """The search of `lr=auto`, over one key of the user's own app. It reads its keys from the config."""

    def __init__(self, **keys: object) -> None:
        pass

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._sweep = (hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> None:
        from lrexp.launch.app_sweep import sweep_app

        sweep_app(*self._sweep, arguments)


@dataclass
class AppSweeperConfig:
    """The keys of `hydra/sweeper=lrexp`."""

    _target_: str = "hydra_plugins.lrexp_stack.AppSweeper"
    # The most jobs for each setting of the other swept keys
    trials: int = 12
    direction: str = "minimize"
    seed_key: str | None = "seed"
    params: dict[str, str] = field(default_factory=dict)


ConfigStore.instance().store(group="hydra/sweeper", name="lrexp", node=AppSweeperConfig, provider="lrexp")
