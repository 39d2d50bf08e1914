"""One job, from its config to its files and its lines in the terminal."""

import math
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from lrexp.app import terminal
from lrexp.app.settings import read_settings
from lrexp.runs.folder import COMPARISON, RESULT, RunFolder
from lrexp.runs.records import Origin, Result

COMMAND = "python -m lrexp.run"


@dataclass(frozen=True)
class Launch:
    """What the jobs of one command share."""

    id: str
    # --config-dir and its like, without which the overrides would mean something else
    flags: tuple[str, ...]


def run_job(cfg: DictConfig, launch: Launch) -> float:
    """Returns what a sweeper should minimise. A single run that fails exits; a sweep's job does not."""
    hydra = HydraConfig.get()
    folder = RunFolder(Path(hydra.runtime.output_dir))
    overrides = list(hydra.overrides.task)
    origin = Origin(
        schedule=str(hydra.runtime.choices.get("schedule")),
        command=f"{COMMAND} {shlex.join([*launch.flags, *overrides])}".strip(),
        overrides={key.lstrip("+"): value for key, _, value in (each.partition("=") for each in overrides)},
        launch=launch.id,
        job=hydra.job.num if hydra.mode == RunMode.MULTIRUN else None,
    )
    try:
        _run(cfg, folder, origin)
    except Exception as error:
        status, message = terminal.show_error(error, origin.job)
        if origin.job is None:
            raise SystemExit(status) from error
        if not folder.has(RESULT) or folder.result().status != "failed":
            folder.write_result(Result("failed", error=message))
    result = folder.result()
    if origin.job is not None:
        terminal.show_job(origin, result)
    loss = result.metrics.get("val_loss")
    return math.inf if loss is None else loss


def _run(cfg: DictConfig, folder: RunFolder, origin: Origin) -> None:
    if origin.job is not None:
        # At once, so that the job has its row in the summary whatever becomes of it
        folder.clear()
        folder.write_origin(origin)
    settings = read_settings(cfg)

    # Only now: torch takes seconds to load, and most bad input is refused without it.
    from lrexp.app.execution import execute
    from lrexp.app.plan import make_plan

    plan = make_plan(cfg, settings, origin)
    terminal.show_warnings(plan.warnings, origin.job)
    folder.clear()
    folder.write_origin(replace(origin, total_steps=plan.clock.total_steps, warnings=plan.warnings))
    try:
        execute(plan, folder)
    except Exception as error:
        if not folder.has(RESULT):
            folder.write_result(Result("failed", error=f"{type(error).__name__}: {error}"))
        raise
    finally:
        if origin.job is None and folder.has(COMPARISON):
            from lrexp.report.run_page import write_run_report

            terminal.show_run(folder)
            terminal.show_report(write_run_report(folder))
