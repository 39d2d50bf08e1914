"""The Hydra callback that locks a command's folder, once Hydra knows it and before it writes there."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from lrexp.config.hydra_errors import explain
from lrexp.config.overrides import grid, swept_keys, with_params
from lrexp.errors import InputError
from lrexp.execution import terminal
from lrexp.launch import optuna_study
from lrexp.launch.auto_lr import is_auto, listed_seeds, read_trials
from lrexp.launch.launch import Launch
from lrexp.store.claims import claimed
from lrexp.store.commands import key_of
from lrexp.store.sweep_folder import LaunchSpec
from lrexp.sweeps.metric import Metric


@dataclass
class FolderClaim:
    """A launch's hold on its folder."""

    launch: Launch
    held: ExitStack
    # Set once a sweep has started. Hydra calls nothing at the end of one that breaks off.
    sweep_folder: Path | None = None

    def for_run(self, config: DictConfig) -> None:
        """Locks a single run's folder."""
        self._hold(Path(config.hydra.run.dir).absolute(), for_sweep=False)
        self._warn_of_trials()

    def for_sweep(self, config: DictConfig) -> None:
        """Locks the sweep's folder, and writes `sweep.json`."""
        spec, sweeper = self.launch.spec, config.hydra.sweeper
        path = Path(config.hydra.sweep.dir).absolute()
        overrides = with_params(config, spec.overrides)
        self._check_metric(config, overrides)
        spec = replace(spec, swept=swept_keys(overrides))
        program, is_ours = self.launch.program, sweeper._target_.endswith("StackSweeper")
        if program and not program.sets_own_rate and not is_ours:
            raise InputError(
                "Only lrexp's own sweeper runs the program as it is first. Leave out hydra/sweeper, or let "
                "the program set its rate, as in --lr {lr}."
            )
        if is_auto(overrides):
            if not is_ours:
                raise InputError("lr=auto is a search of lrexp's own sweeper. Leave out hydra/sweeper.")
            spec = replace(
                spec,
                swept=list(dict.fromkeys([*spec.swept, "lr", "seed"])),
                grid=False,
                trials=read_trials(self._stored_trials() or config.trials, overrides),
                seeds=listed_seeds(overrides),
            )
        else:
            is_grid = sweeper._target_.endswith(("BasicSweeper", "StackSweeper"))
            spec = replace(spec, grid=is_grid, size=len(grid(overrides)) if is_grid else None)
            self._warn_of_trials()
        if optuna_study.is_stored_study(sweeper):
            optuna_study.check_storage()
        self._hold(path, for_sweep=True)
        spec.write(path)
        if optuna_study.is_stored_study(sweeper):
            optuna_study.copy_earlier_trials(config, self.launch, path)
        self.sweep_folder = path

    def _check_metric(self, config: DictConfig, overrides: list[str]) -> None:
        """Asks for an unknown direction before any job starts."""
        swept = swept_keys(overrides)
        # `config` lacks what is swept, and a task or an experiment may name the metric.
        if not {"metric", "metric_mode", "task", "experiment"} & set(swept):
            fixed = [each for each in self.launch.spec.overrides if key_of(each) not in swept]
            keys = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            spec = self.launch.job_spec(fixed, config.hydra.runtime.choices, None)
            cfg, _, _ = self.launch.origins.settle(keys, spec)
            Metric.of(cfg.get("metric", "val_loss"), cfg.get("metric_mode", "auto"))

    def _stored_trials(self) -> int | None:
        earlier = self.launch.spec.earlier
        return LaunchSpec.read(Path(earlier)).trials if earlier else None

    def _warn_of_trials(self) -> None:
        if "trials" in map(key_of, self.launch.spec.overrides):
            terminal.show_warning("trials has no effect without lr=auto.")

    def _hold(self, path: Path, for_sweep: bool) -> None:
        launch = self.launch
        self.held.enter_context(
            claimed(path, launch.spec.id, launch.resumed_folders, for_sweep, terminal.show_warning)
        )


# Hydra builds a callback from the config alone, so this is how it finds the launch.
_CLAIM: ContextVar[FolderClaim | None] = ContextVar("claim", default=None)


@contextmanager
def claiming_folder(launch: Launch) -> Iterator[FolderClaim]:
    """Run Hydra in this block. The launch's folder is locked from Hydra's start to the block's end."""
    with ExitStack() as held:
        claim = FolderClaim(launch, held)
        held.callback(_CLAIM.reset, _CLAIM.set(claim))
        yield claim


class ClaimFolder(Callback):
    """The callback `start` of conf/config.yaml. It does nothing outside `claiming_folder`."""

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        if claim := _CLAIM.get():
            with _exiting_on_error():
                claim.for_run(config)

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        if claim := _CLAIM.get():
            with _exiting_on_error():
                claim.for_sweep(config)


@contextmanager
def _exiting_on_error() -> Iterator[None]:
    """Prints an error and exits. Hydra would turn a callback's error into a warning, and continue."""
    try:
        yield
    except Exception as error:
        raise SystemExit(terminal.show_error(error, explain(error), in_job=False)[0]) from error
