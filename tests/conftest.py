"""Fixtures that run lrexp as a user would, and the settings that keep the tests fast."""

import csv
import gc
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import torch
from hydra.core.hydra_config import HydraConfig
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parents[1]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    # Each of xdist's workers has one core, and so has what it starts. A test asks for more with `two_cores`.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    # Under nohup or in a shell's background these are ignored, which the processes of a test would inherit.
    for name, handler in (("SIGINT", signal.default_int_handler), ("SIGHUP", signal.SIG_DFL)):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_IGN:
            signal.signal(getattr(signal, name), handler)
    gc.set_threshold(50_000)


def pytest_runtest_logfinish():
    """Keeps the garbage collector from searching the imported libraries again and again."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if item.get_closest_marker("further_cases_slow") and not item.get_closest_marker("slow"):
            if item.function in seen:
                item.add_marker(pytest.mark.slow)
            seen.add(item.function)
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(scope="session")
def sgd():
    """An optimizer with a parameter group for each peak."""

    def build(*peaks, kind=torch.optim.SGD, **keys):
        return kind(
            [{"params": [torch.zeros(1, requires_grad=True)], "lr": lr} for lr in peaks or [1.0]], **keys
        )

    return build


@pytest.fixture(scope="session")
def used():
    """The rates that the next updates use, read from the optimizer."""

    def step(scheduler, steps, group=0):
        rates = []
        for _ in range(steps):
            rates.append(float(scheduler.optimizer.param_groups[group]["lr"]))
            scheduler.optimizer.step()
            scheduler.step()
        return rates

    return step


@dataclass
class Run:
    """A finished command, and the folder that it wrote."""

    status: int
    out: str
    err: str
    path: Path

    def json(self, name="result.json"):
        return json.loads((self.path / name).read_text(), parse_constant=pytest.fail)

    def rows(self, name="trace.csv"):
        """Never empty, so that no loop over them or comparison of them passes on nothing."""
        with (self.path / name).open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        assert rows, f"{self.path / name} has no rows"
        return rows

    def column(self, name):
        return [float(row[name]) for row in self.rows()]

    def job(self, number):
        return Run(self.status, self.out, self.err, self.path / str(number))

    @property
    def comparisons(self):
        return {entry["name"]: entry for entry in self.json("comparison.json")["baselines"]}

    @property
    def page(self):
        return (self.path / "report.html").read_text(encoding="utf-8")


def _arguments(words, folder):
    """On the CPU unless a test says otherwise."""
    words = [str(word) for word in words]
    device = (
        [] if any(word.lstrip("~+").startswith(("device", "resume")) for word in words) else ["device=cpu"]
    )
    return [f"hydra.run.dir={folder}", f"hydra.sweep.dir={folder}", *words, *device]


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """`python -m lrexp.run` in this process, which saves loading torch each time.

    Each call gets a new folder and the CPU, unless `as_typed` is set.
    """
    from lrexp.cli.run import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
    folders = (tmp_path / f"run{number}" for number in range(1000))

    def call(*words, status=0, as_typed=False):
        folder = next(folders)
        HydraConfig.instance().cfg = None  # --help leaves it set
        monkeypatch.setattr(sys, "argv", ["lrexp.run", *(words if as_typed else _arguments(words, folder))])
        try:
            found = main()
        except SystemExit as stop:
            found = stop.code
        result = Run(found, *capfd.readouterr(), folder)
        assert result.status == status, result.err
        return result

    return call


@pytest.fixture
def python(tmp_path):
    """Starts a Python of its own, which finds the checkout and the test's own modules."""
    path = os.pathsep.join([str(ROOT), str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    started = []

    def start(*words, **keys):
        keys = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path, **keys}
        command = [sys.executable, *map(str, words)]
        started.append(subprocess.Popen(command, env={**os.environ, "PYTHONPATH": path}, **keys))
        return started[-1]

    yield start
    # A test that fails or runs out of time leaves them running.
    for process in started:
        if process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            process.kill()
            process.wait()


@pytest.fixture
def spawn(python, tmp_path):
    """`python -m lrexp.run` in a process of its own."""
    folders = (tmp_path / f"spawned{number}" for number in range(1000))

    def call(*words, status=0):
        folder = next(folders)
        process = python("-m", "lrexp.run", *_arguments(words, folder))
        out, err = process.communicate()
        assert process.returncode == status, err
        return Run(process.returncode, out, err, folder)

    return call


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Writes a user's own module and options, and returns the flag that finds them."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(code="", **options):
        (tmp_path / "mine.py").write_text(code)
        (tmp_path / "my_conf").mkdir(exist_ok=True)
        for name, text in options.items():
            group, _, option = name.partition("_")
            (tmp_path / "my_conf" / group).mkdir(exist_ok=True)
            (tmp_path / "my_conf" / group / f"{option}.yaml").write_text(text)
        return f"--config-dir={tmp_path / 'my_conf'}"

    yield write
    sys.modules.pop("mine", None)


@pytest.fixture
def mine(own):
    """The words that choose a user's small task, of 6 steps an epoch. Keywords set its keys."""
    flag = own((ROOT / "tests/fixtures/tasks.py").read_text(), task_mine="_target_: mine.build")

    def words(**keys):
        return [
            flag,
            "task=mine",
            "batch_size=8",
            "baselines=[]",
            *(f"+task.{k}={v}" for k, v in keys.items()),
        ]

    return words


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes most of a small run's time, and other tests look at it."""
    from lrexp.report import run_page, sweep_results

    monkeypatch.setattr(run_page, "write_run_report", lambda folder: folder.path)
    monkeypatch.setattr(sweep_results, "write_sweep_report", lambda sweep, verdict, path: path)


@pytest.fixture
def cores():
    """Sets how many cores torch may use, and with that how many stacks run side by side."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def two_cores(cores, monkeypatch):
    """Also for the processes that a test starts."""
    if sys.platform != "linux" or torch.cuda.is_available():
        pytest.skip("stacks run side by side only on Linux without a GPU")
    from lrexp.execution.stacked import cores as module

    # Other tests leave threads and open files behind.
    monkeypatch.setattr(module, "_BEFORE_TASKS", module._threads_and_files())
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    cores(2)
