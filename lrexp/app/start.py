"""What happens once Hydra knows a command's folder, and before it writes there."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from lrexp.app import terminal
from lrexp.app.command import Command, swept_keys
from lrexp.errors import InputError
from lrexp.runs.commands import shown_path
from lrexp.runs.folder import REPORT, RunFolder
from lrexp.runs.previous import PREVIOUS, keep_previous
from lrexp.sweeps.summary import SUMMARY
from lrexp.sweeps.sweep import SWEEP, Launch, is_sweep, origins
from lrexp.sweeps.verdict import VERDICT


class Start(Callback):
    command: ClassVar[Command | None] = None
    # Where a sweep lands. Hydra calls nothing at the end of one that breaks off.
    sweep: ClassVar[Path | None] = None

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        self._make_way("hydra.run.dir", Path(config.hydra.run.dir).absolute())

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        if Start.command is None:
            return
        launch, sweeper = Start.command.launch, config.hydra.sweeper
        path = Path(config.hydra.sweep.dir).absolute()
        self._make_way("hydra.sweep.dir", path)
        params = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
        grid = sweeper._target_.endswith(("BasicSweeper", "StackSweeper"))
        replace(launch, swept=swept_keys([*params, *launch.overrides]), grid=grid).write(path)
        Start.sweep = path

    def _make_way(self, key: str, path: Path) -> None:
        old = Start.command and Start.command.resumed_folder
        # A sweep writes numbered folders, one of which may be the old run's.
        if old and path.resolve() in (old, old.parent if old.name.isdigit() else old):
            error = InputError(
                f"{key}={shown_path(path)} would write over the run that is resumed. Name a new one."
            )
            # An exit, because Hydra turns a callback's error into a warning and goes on
            raise SystemExit(terminal.show_error(error)[0])
        runs = [RunFolder(path)]
        with suppress(InputError):
            runs += [folder for folder, _ in origins(path, Launch.read(path))] if is_sweep(path) else []
        if keep_previous(path, runs, (SWEEP, SUMMARY, VERDICT, REPORT)):
            kept = shown_path(path / PREVIOUS)
            terminal.show_warnings([f"The folder holds an earlier run. A copy of it is now in {kept}."], None)
