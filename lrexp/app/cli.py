"""The entry point of `python -m lrexp.run`: Hydra, with plain errors and a summary after a sweep."""

import argparse
import os
import shlex
import sys
import textwrap
import uuid
from pathlib import Path
from typing import Any, ClassVar

import hydra
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from lrexp.app import terminal
from lrexp.app.job import COMMAND, Launch, run_job
from lrexp.app.schemas import options_of, store_schemas
from lrexp.sweeps.summary import read_sweep, write_summary

INTERRUPTED = 130


class SweepFolder(Callback):
    """Notes where a sweep lands. Hydra calls nothing at the end of one that breaks off."""

    path: ClassVar[Path | None] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        SweepFolder.path = Path(config.hydra.sweep.dir).absolute()


def config_folder() -> Path:
    """Inside the package once it is installed, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


def _config_flags() -> tuple[str, ...]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("dir", "path", "name"):
        parser.add_argument(f"--config-{name}", f"-c{name[0]}", dest=name)
    parser.add_argument("-c")  # Hydra's own, which would pass for the start of those
    given = vars(parser.parse_known_args()[0])
    return tuple(
        word for name in ("dir", "path", "name") if given[name] for word in (f"--config-{name}", given[name])
    )


def _list_options(*groups: str) -> str:
    """For --help. Hydra's own list would show the schemas as groups too."""
    lines = (f"{group}: {', '.join(options_of(group))}" for group in groups)
    return "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)


def main() -> int:
    store_schemas()
    OmegaConf.register_new_resolver("lrexp_options", _list_options, replace=True)
    os.environ["HYDRA_FULL_ERROR"] = "1"
    launch = Launch(uuid.uuid4().hex, _config_flags())

    @hydra.main(version_base="1.3", config_path=str(config_folder()), config_name="config")
    def job(cfg: DictConfig) -> float:
        return run_job(cfg, launch)

    status = 0
    try:
        job()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except Exception as error:
        status, _ = terminal.show_error(error)
    if SweepFolder.path is not None:
        try:
            return max(_close_sweep(SweepFolder.path, launch), status)
        except Exception as error:
            return terminal.show_error(error)[0]
    return status


def _close_sweep(path: Path, launch: Launch) -> int:
    sweep = read_sweep(path, launch.id)
    if not sweep.jobs:
        return 0
    from lrexp.report.sweep_page import write_sweep_report

    write_summary(sweep)
    terminal.show_sweep(sweep)
    terminal.show_report(write_sweep_report(sweep, f"{COMMAND} {shlex.join(sys.argv[1:])}"))
    return terminal.FAILED if any(job.result.status == "failed" for job in sweep.jobs) else 0
