"""`hydra/sweeper=lrexp`: the search of `lr=auto` over one key of the user's own Hydra app."""

import os
import re
import signal
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count, groupby
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.errors import HydraException
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from lrexp.config.hydra_errors import explain
from lrexp.config.origins import plain
from lrexp.config.overrides import grid, parse_overrides, swept_keys, with_params
from lrexp.curves import values
from lrexp.errors import InputError, SettingError
from lrexp.execution import terminal
from lrexp.launch.app_jobs import CONFIG_CHANGED, SCORE, AppRecords, RecordedApp, config_digest
from lrexp.launch.launch import Launch
from lrexp.launch.workers import launcher_slots
from lrexp.programs.secrets import masked
from lrexp.programs.sources import NOT_DATA
from lrexp.readers.parsing.names import is_peak_key
from lrexp.report.sweep_results import write_sweep_results
from lrexp.store.claims import HYDRA_SWEEP
from lrexp.store.commands import key_of, shown_path
from lrexp.store.locks import locked
from lrexp.store.records import JobSpec
from lrexp.store.sweep_folder import LaunchSpec, is_sweep
from lrexp.sweeps.rounds import SearchStart, search_rounds
from lrexp.sweeps.summary import as_text
from lrexp.sweeps.sweep import read_sweeps
from lrexp.training.config import LEAST_TRIALS, MAX_SEED

MODES = {"minimize": "min", "maximize": "max"}
PATH_KEY = re.compile("data|path|dir|folder|file|root|csv", re.I)
COMPOSING_ERRORS = (HydraException, OmegaConfBaseException, YAMLError)


def sweep_app(context: HydraContext, app: TaskFunction, config: DictConfig, arguments: Sequence[str]) -> None:
    """Runs the search, and writes its summary, verdict and page. Exits with the statuses of `lrexp run`."""
    path = Path(config.hydra.sweep.dir).absolute()
    try:
        if isinstance(app, Launch):
            raise InputError("hydra/sweeper=lrexp is for your own Hydra app. Here lr=auto alone searches.")
        search = AppSearch(context, app, config, path, with_params(config, arguments))
        with locked(path):
            failed = search.run()
    except InputError as error:
        terminal.note(f"error: {error}")
        raise SystemExit(terminal.BAD_INPUT) from None
    except KeyboardInterrupt:
        terminal.note(f"Stopped. To go on, {_go_on(path)}")
        raise SystemExit(128 + signal.SIGINT) from None
    if failed:
        raise SystemExit(terminal.FAILED)


@dataclass
class AppSearch:
    """One command's search. In its records and rounds, the seed is called `seed` whatever the app's key."""

    context: HydraContext
    app: TaskFunction
    config: DictConfig
    path: Path
    overrides: Sequence[str]
    # The numbers of the jobs that it has run or kept so far
    numbers: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        keys = self.config.hydra.sweeper
        self.mode = MODES[values.choice("hydra.sweeper.direction", keys.direction, MODES)]
        trials = values.whole("hydra.sweeper.trials", keys.trials, least=LEAST_TRIALS)
        last = {key_of(each): each for each in self.overrides}
        self.peak_key = _auto_key(list(last.values()))
        given = [each for key, each in last.items() if key != self.peak_key]
        several = swept_keys(given)
        self.base = self._compose([each for each in given if key_of(each) not in several])
        self.seed_key = _seed_key(keys.seed_key, self.base)
        self.shared = [each for each in given if key_of(each) != self.seed_key]
        self.swept = [key for key in several if key != self.seed_key]
        if "seed" in map(key_of, self.shared):
            raise InputError(f"seed is given beside hydra.sweeper.seed_key={self.seed_key}. Leave one out.")
        first = values.whole("seed", OmegaConf.select(self.base, self.seed_key or "?") or 0, least=0)
        listed = (
            [int(job[0].partition("=")[2]) for job in grid([last[self.seed_key]])]
            if self.seed_key in several
            else None
        )
        self.seeds = listed or range(first, max(first, MAX_SEED) + 1)
        hydras = [each for each in self.config.hydra.overrides.hydra if key_of(each) != "hydra.mode"]
        not_flags = {*self.overrides, *self.config.hydra.overrides.hydra, "-m", "--multirun"}
        self.spec = LaunchSpec(
            uuid.uuid4().hex,
            [],
            masked([*self.overrides, *hydras]),
            [*self.swept, self.peak_key, "seed"],
            grid=False,
            trials=trials,
            seeds=listed,
            program=["python", *masked([word for word in sys.argv if word not in not_flags])],
            is_app=True,
        )
        # The overrides and the config of each setting of the other swept keys
        self.families = [(each, self._compose(each)) for each in grid(self.shared)]
        self.records = AppRecords(self.path, self.spec.id, [*self.spec.program, *self._data_paths()])

    def run(self) -> bool:
        """Runs the search in the locked folder. Returns True if some job has failed."""
        starts = [
            SearchStart(masked(each), self._peak(cfg), self.seeds, exact=True) for each, cfg in self.families
        ]
        slots = self._earlier_slots() or launcher_slots(self.config.hydra.launcher) or 1
        recorded = RecordedApp(self.app, self.records.folder)
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=self.context, task_function=recorded, config=self.config
        )
        self.records.start()
        replace(self.spec, slots=slots, peak_key=self.peak_key).write(self.path)
        OmegaConf.save(self.config, self.path / HYDRA_SWEEP)
        try:
            if (as_it_is := self._as_it_is()) is not None:
                self._run_round([masked(as_it_is)])
            for jobs in search_rounds(self.path, starts, slots, terminal.note, self.peak_key):
                self._run_round(jobs)
        except COMPOSING_ERRORS:
            self._require_same_config()
            raise
        finally:
            if (sweep := read_sweeps([self.path])).jobs:
                write_sweep_results(sweep, self.path)
        return any(job.result.status == "failed" for job in sweep.jobs)

    def _compose(self, overrides: Sequence[str]) -> DictConfig:
        return self.context.config_loader.load_sweep_config(self.config, list(overrides))

    def _peak(self, cfg: DictConfig) -> float:
        found = OmegaConf.select(cfg, self.peak_key)
        if isinstance(found, bool) or not values.as_float(found) > 0:
            raise SettingError(
                {self.peak_key: found}, "is no rate for the search to start at. Give it one in the config."
            )
        return float(found)

    def _earlier_slots(self) -> int | None:
        """The number of slots of the search that is continued. Refuses the folder of another sweep."""
        if not is_sweep(self.path):
            return None
        old = LaunchSpec.read(self.path)
        before, now = ({x for x in each.overrides if not _is_hydras(x)} for each in (old, self.spec))
        if not old.is_app or before != now:
            raise InputError(
                f"{shown_path(self.path)} holds the sweep of another command ({' '.join(old.overrides)}). "
                "Give that command to continue it, or another hydra.sweep.dir."
            )
        return old.slots

    def _as_it_is(self) -> list[str] | None:
        """The overrides that spell out the app's own settings. None if a swept key has no value."""
        own = next(
            (list(each) for each, cfg in self.families if config_digest(cfg) == config_digest(self.base)),
            None,
        )
        if own is None:
            found = {key: _value(self.base, key) for key in self.swept}
            if not all(isinstance(value, str | int | float) for value in found.values()):
                return None
            own = [each for each in self.shared if key_of(each) not in found]
            own += [f"{key}={as_text(value)}" for key, value in found.items()]
        return [*own, f"{self.peak_key}={self._peak(self.base)}", f"seed={self.seeds[0]}"]

    def _run_round(self, jobs: Sequence[Sequence[str]]) -> None:
        """Keeps those of the jobs that an earlier launch has finished, and launches the others."""
        self._require_same_config()
        waiting: dict[int, list[str]] = {}
        for overrides in jobs:
            launched = self._for_app(overrides)
            spec = self._job_spec(overrides, self._compose(launched))
            kept = self.records.keep_finished(spec)
            if kept is None:
                taken = self.numbers | self.records.finished_numbers
                kept = next(number for number in count() if number not in taken)
                self.records.add(replace(spec, job=kept))
                waiting[kept] = launched
            self.numbers.add(kept)
        # Hydra numbers a batch's jobs one after the other.
        for _, run in groupby(enumerate(waiting), lambda pair: pair[1] - pair[0]):
            numbers = [number for _, number in run]
            with self.records.running(numbers):
                returns = self.launcher.launch([waiting[x] for x in numbers], initial_job_idx=numbers[0])
            # A launcher may report the error of a job that never reached the app.
            for number, ended in zip(numbers, returns, strict=True):
                if ended.status != JobStatus.COMPLETED:
                    self.records.fail(number)
        self.records.compare_with_earlier()
        results = [job.result for job in read_sweeps([self.path]).jobs]
        if all(result.status == "failed" for result in results):
            raise InputError(f"The search ends, because its first job has failed: {results[0].error}")

    def _require_same_config(self) -> None:
        """Ends the search if a config file was edited, because Hydra reads the files anew for each job."""
        try:
            if all(config_digest(self._compose(each)) == config_digest(cfg) for each, cfg in self.families):
                return
            advice = "Undo the change or keep it"
        except COMPOSING_ERRORS as error:
            advice = f"{explain(error)}\nMend that"
        raise InputError(f"{CONFIG_CHANGED} {advice}, and {_go_on(self.path)}")

    def _data_paths(self) -> list[str]:
        """The config's values that may name the app's data. The folders that hold the project do not."""
        found = (path for _, cfg in self.families for path in _path_values(cfg))
        around = {*Path.cwd().parents, Path.cwd(), *self.path.parents}
        return [path for path in dict.fromkeys(found) if Path(os.path.abspath(path)) not in around]  # noqa: PTH100

    def _for_app(self, overrides: Sequence[str]) -> list[str]:
        """A job's overrides with the app's key for the seed, and its secrets."""
        clear = dict(zip(masked(self.shared), self.shared, strict=True))
        *others, seed = overrides
        seeds = [f"{self.seed_key}={seed.partition('=')[2]}"] if self.seed_key else []
        return [*(clear.get(each, each) for each in others), *seeds]

    def _job_spec(self, overrides: Sequence[str], cfg: DictConfig) -> JobSpec:
        """The record of a job, which holds only the swept values of its config."""
        found = {key: _value(cfg, key) for key in (*self.swept, self.peak_key)}
        own = {key: _value(self.base, key) for key in self.swept} | {self.peak_key: self._peak(self.base)}
        seed = int(overrides[-1].partition("=")[2])
        config = {
            **found,
            "seed": seed,
            "metric": SCORE,
            "metric_mode": self.mode,
            "digest": config_digest(cfg),
        }
        return JobSpec(
            [],
            list(overrides),
            {},
            config,
            self.spec.id,
            program=self.spec.program,
            current=found == own,
            changed_at={},
            app_overrides=masked(self._for_app(overrides)),
        )


def _go_on(path: Path) -> str:
    return f"give the same command again, with hydra.sweep.dir={shown_path(path)}."


def _auto_key(overrides: Sequence[str]) -> str:
    """The one key that is `auto`."""
    parsed = parse_overrides(overrides)
    words = [(each.key_or_group, each.input_line or "") for each in parsed]
    keys = [key for key, word in words if word.partition("=")[2].strip("'\"").lower() == "auto"]
    # Other keys have `auto` for a value of their own, as `trainer.devices` does.
    rates = [key for key in keys if is_peak_key(key)]
    if len(keys := rates or keys) != 1:
        found = f"These are: {', '.join(keys)}." if keys else "Give the rate's key so, as in model.lr=auto."
        raise InputError(f"hydra/sweeper=lrexp searches exactly one key that is auto. {found}")
    return keys[0]


def _seed_key(key: str | None, cfg: DictConfig) -> str | None:
    """The app's key for the seed, or None if it has none."""
    if key is None or OmegaConf.select(cfg, key, default=...) is not ...:
        return key
    if key != "seed":
        raise SettingError({"hydra.sweeper.seed_key": key}, "is not in the config. Name the seed's key.")
    return None


def _value(cfg: DictConfig, key: str) -> object:
    """A group's option, or a key's value."""
    choices = cfg.hydra.runtime.choices
    found = choices[key] if key in choices else OmegaConf.select(cfg, key)
    return OmegaConf.to_container(found) if OmegaConf.is_config(found) else found


def _path_values(cfg: DictConfig) -> list[str]:
    """The resolved values of the keys that are named like a path. Other keys' resolvers are not called."""
    found: list[object] = []
    # That is where `${hydra:runtime.cwd}` looks.
    before, HydraConfig.instance().cfg = HydraConfig.instance().cfg, cfg  # type: ignore[assignment]
    try:
        for key in JobSpec([], [], {}, plain(cfg), "").leaves():
            if PATH_KEY.search(key) and not key.startswith("hydra.") and not NOT_DATA.search(key):
                with suppress(OmegaConfBaseException):  # It may have a value only within a job.
                    value = OmegaConf.select(cfg, key)
                    found += list(value) if isinstance(value, ListConfig) else [value]
    finally:
        HydraConfig.instance().cfg = before
    return [str(each) for each in found if isinstance(each, str | Path)]


def _is_hydras(override: str) -> bool:
    return key_of(override).startswith(("hydra.", "hydra/"))
