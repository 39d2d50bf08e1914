"""A job's composed config, behind methods that take and return no object of Hydra's."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.utils import to_absolute_path
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lrexp.config import hydra_errors
from lrexp.config.defaults import with_defaults
from lrexp.config.run_config import read_run_config
from lrexp.config.targets import group_node, node_for_length
from lrexp.errors import InputError
from lrexp.store.records import JobSpec
from lrexp.store.run_folder import RunFolder
from lrexp.sweeps.metric import Metric
from lrexp.training.config import RunConfig

if TYPE_CHECKING:
    from lrexp.config.prepare import BuildCache
    from lrexp.training.checkpoint import ResumePoint
    from lrexp.training.prepared_task import PreparedTask
    from lrexp.training.state import TrainState
    from lrexp.training.trainer import Trainer


class JobConfig:
    """What `execution/` asks of a config. The methods that build something load torch."""

    def __init__(self, cfg: DictConfig) -> None:
        self.cfg = cfg
        self._run_config: RunConfig | None = None

    def run_config(self) -> RunConfig:
        """The top-level keys, checked. Raises `InputError` for one that is unknown or out of range."""
        self._run_config = self._run_config or read_run_config(self.cfg)
        return self._run_config

    def settings(self, spec: JobSpec) -> dict[str, Any]:
        """The job's values by their dotted keys. The top-level ones and the task's are resolved."""
        config = {**spec.config, **asdict(self.run_config()), "task": group_node(self.cfg, "task")}
        return with_defaults(replace(spec, config=config)).leaves()

    def metric(self) -> Metric:
        """What ranks the job."""
        try:
            return Metric.of(self.cfg.metric, self.cfg.metric_mode)
        except (InputError, OmegaConfBaseException):  # An invalid metric was reported when the job ran.
            return Metric("val_loss", maximise=False)

    def resume_path(self) -> Path | None:
        return None if self.cfg.resume is None else resume_path(self.cfg.resume)

    def explain(self, error: Exception) -> str | None:
        """The message for bad input. None for any other error."""
        return hydra_errors.explain(error)

    def build_trainer(
        self,
        folder: RunFolder,
        spec: JobSpec,
        resume_point: "ResumePoint | None",
        cache: "BuildCache | None",
        worker: int | None,
    ) -> "Trainer":
        """The job's `Trainer`, by `prepare.py`. `worker` is the number of a launcher's parallel worker."""
        from lrexp.config.prepare import BuildCache, prepare

        return prepare(self.cfg, self.run_config(), folder, spec, resume_point, cache or BuildCache(), worker)

    def build_stored(
        self, folder: RunFolder, spec: JobSpec, resume_point: "ResumePoint | None", worker: int | None
    ) -> "Trainer":
        """The `Trainer` of a stored job's config, on this job's device, without baselines or `stop_after`."""
        own: dict[str, Any] = {
            "device": self.run_config().device,
            "baselines": [],
            "stop_after": None,
            "tensorboard": False,
        }
        spec = with_defaults(replace(spec, config={**spec.config, **own}))
        stored = JobConfig(OmegaConf.create(dict(spec.config)))
        return stored.build_trainer(folder, replace(spec, job=None), resume_point, None, worker)

    def with_defaults(self, spec: JobSpec) -> JobSpec:
        """The spec with the default of each key that its stored config lacks."""
        return with_defaults(spec)

    def new_cache(self) -> "BuildCache":
        """What the jobs that are built together share."""
        from lrexp.config.prepare import BuildCache

        return BuildCache()

    def state_without_weights(
        self, spec: JobSpec, prepared: "PreparedTask", stand_in: Callable[[Any], Any]
    ) -> "TrainState":
        """The job's state at step 0, for tracing its rates. `stand_in` replaces each weight."""
        from lrexp.config.prepare import state_without_weights

        return state_without_weights(self.cfg, self.run_config(), spec, prepared, stand_in)

    def optimizer_keys(self, state: "TrainState") -> str:
        """The optimizer's keys, resolved for a run of this state's length."""
        return json.dumps(node_for_length(self.cfg, "optimizer", state.length), default=str)


def resume_path(given: str) -> Path:
    """The absolute path that a value of `resume` names."""
    return Path(to_absolute_path(os.path.expanduser(given)))  # noqa: PTH111
