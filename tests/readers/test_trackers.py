"""Runs that MLflow and Weights & Biases have stored, written by their own libraries without any server."""

import importlib.util
import json
import math
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from lrexp.__main__ import main
from lrexp.errors import InputError
from lrexp.readers.parsing.text import NoRates
from lrexp.readers.sources import find_logs, load, load_metrics, read

pytestmark = pytest.mark.slow

RATES = [
    0.01 * min((step + 1) / 5, (1 + math.cos(math.pi * (step - 4) / 36)) / 2 if step > 4 else 1)
    for step in range(40)
]
OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
}
WRITE_MLFLOW = """
import json, sys, time
from pathlib import Path
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

rates, now = json.loads(sys.argv[1]), int(time.time() * 1000)
for uri in (Path("files/mlruns").absolute().as_uri(), "sqlite:///db/mlflow.db"):
    client = MlflowClient(uri)
    experiment = client.create_experiment("sweep")

    def run(name, parameters, metrics, status="FINISHED"):
        run_id = client.create_run(experiment, run_name=name).info.run_id
        points = [
            Metric(key, value, now + place, step)
            for key, each in metrics.items()
            for place, (step, value) in enumerate(each)
        ]
        client.log_batch(run_id, points, [Param(*each) for each in parameters.items()])
        client.set_terminated(run_id, status)
        return run_id

    for name, width, loss in (("narrow", "8", 0.5), ("wide", "64", 0.25)):
        scores = [(19, 1.0), (39, loss)]
        run(name, {"model/width": width, "api_key": "x"}, {"train/lr": enumerate(rates), "val_loss": scores})
    run("no steps", {}, {"lr": [(0, x) for x in rates], "loss": [(0, 1), (0, float("inf"))]}, "FAILED")
    run("no rate", {"lr": "0.1"}, {"val_loss": [(0, 1.0), (1, float("nan")), (2, 0.75)]})
    logged = {"learning_rate": rates[4::5], "loss": [1.0] * 8, "epoch": [0.5] * 8}
    stated = {"lr_scheduler_type": "cosine_warmup_with_min_lr", "transformers_version": "5.0.0"}
    run("trainer", stated, {key: zip(range(5, 41, 5), each) for key, each in logged.items()})
    run("empty", {}, {})
    client.delete_run(run("deleted", {}, {"lr": enumerate(rates)}))
"""
WRITE_WANDB = """
import json, sys, time
import wandb

rates = json.loads(sys.argv[1])
settings = wandb.Settings(
    x_disable_stats=True, x_disable_meta=True, disable_git=True, x_save_requirements=False
)

def start(name, **config):
    return wandb.init(id=name, config=config, settings=settings)

for name, width, loss in (("narrow", 8, 0.5), ("wide", 64, 0.25)):
    with start(name, model={"width": width}) as run:
        for step, rate in enumerate(rates):
            run.log({"lr": rate, "padding": "x" * 2000, "val": {"loss": loss + 39 - step}}, step=step)
        run.config.update({"late": True})
        run.summary["test_acc"] = 0.9
with start("calls") as run:
    for step, rate in enumerate(rates):
        run.log({"lr": rate})
        if step % 7 == 0:
            run.log({"val_loss": 1.0})
with start("printed") as run:
    for step, rate in enumerate(rates):
        print("step", step, "lr", rate)
        run.log({"val_loss": 40 - step})
for launch in (range(30), range(20, 40)):
    with start("resumed") as run:
        for step in launch:
            run.log({"train/learning_rate": rates[step], "train/global_step": step + 1})
    time.sleep(1)
"""
MLFLOW_RUNS = ["narrow", "wide", "no steps", "no rate", "trainer"]


def written(code, folder):
    """Runs a program that logs `RATES`, with its home in the folder."""
    environment = {
        name: x for name, x in os.environ.items() if not name.startswith(("WANDB", "MLFLOW", "XDG"))
    }
    (folder / "db").mkdir()
    command = [sys.executable, "-c", code, json.dumps(RATES)]
    subprocess.run(command, cwd=folder, env={**environment, **OFFLINE, "HOME": str(folder)}, check=True)
    return folder


@pytest.fixture(scope="module")
def mlflow_folder(tmp_path_factory):
    if not importlib.util.find_spec("mlflow"):
        pytest.skip("needs mlflow")
    return written(WRITE_MLFLOW, tmp_path_factory.mktemp("mlflow"))


@pytest.fixture(params=["files/mlruns", "db/mlflow.db"])
def store(request, mlflow_folder):
    return mlflow_folder / request.param


@pytest.fixture
def database(mlflow_folder, tmp_path):
    """A copy to change."""
    return shutil.copy(mlflow_folder / "db/mlflow.db", tmp_path) and tmp_path / "mlflow.db"


@pytest.fixture(scope="module")
def wandb_folder(tmp_path_factory):
    if not importlib.util.find_spec("wandb"):
        pytest.skip("needs wandb")
    return written(WRITE_WANDB, tmp_path_factory.mktemp("wandb")) / "wandb"


def launch(folder, name):
    return max(folder.glob(f"*run-*-{name}"))


def contents(folder):
    return {x: (x.stat().st_mtime_ns, x.read_bytes()) for x in folder.rglob("*") if x.is_file()}


def winner(capsys, out, *paths):
    assert main(["report", *map(str, paths), "--out", str(out)]) == 0
    return next(line for line in capsys.readouterr().out.splitlines() if line.startswith("Best"))


class TestMlflow:
    def test_a_run_has_its_rates_parameters_and_metrics(self, store):
        log = load(store / "wide", with_metrics=True)
        assert (log.source, log.trace.dense, log.trace.rates.tolist()) == ("mlflow", True, [RATES])
        assert (log.stated.arguments, log.stated.ended) == ({"model/width": "64"}, True)
        assert (log.metrics["val_loss"].steps.tolist(), log.metrics["val_loss"].values.tolist()) == (
            [19, 39],
            [1, 0.25],
        )

    def test_points_without_steps_are_counted(self, store):
        log = load(store / "no steps", with_metrics=True)
        assert (log.trace.rates.tolist(), log.steps_assumed, log.stated.ended) == ([RATES], True, False)
        assert log.metrics["loss"].values.tolist() == [1, math.inf]

    def test_a_trainers_run_counts_from_one(self, store):
        trace = read(store / "trainer")
        assert (trace.steps.tolist(), trace.rates.tolist()) == (list(range(4, 40, 5)), [RATES[4::5]])

    def test_a_run_without_a_rate_has_its_metrics(self, store):
        with pytest.raises(NoRates, match="'val_loss'"):
            load(store / "no rate")
        log = load_metrics(store / "no rate")
        assert log.metrics["val_loss"].values == pytest.approx([1, math.nan, 0.75], nan_ok=True)
        assert log.stated.arguments == {"lr": "0.1"}

    def test_its_runs_are_listed_by_name(self, store):
        assert len(find_logs(store)) == len(find_logs(store.parent)) == len(MLFLOW_RUNS)
        with pytest.raises(InputError, match=r"5 runs: .*Name one of them") as error:
            load(store)
        assert all(f"{name}'" in str(error.value) for name in MLFLOW_RUNS)
        with pytest.raises(InputError, match="deleted"):
            load(store / "deleted")

    def test_the_start_of_its_id_names_a_run(self, database):
        with closing(sqlite3.connect(database)) as connection:
            (run_id,) = connection.execute("select run_uuid from runs where name = 'wide'").fetchone()
        assert load(database / run_id[:10]).stated.arguments == {"model/width": "64"}

    def test_the_commands_change_nothing(self, store, capsys, tmp_path):
        before = contents(store.parent)
        assert main(["check", str(store / "wide"), "--expect", "cosine,peak=0.01"]) == 0
        assert main(["diff", str(store / "wide"), str(store / "narrow")]) == 0
        assert "model/width=64" in winner(capsys, tmp_path, store)
        assert contents(store.parent) == before

    def test_a_database_of_another_release_is_read_as_it_is(self, database):
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.execute("update alembic_version set version_num = '89d4b8295536'")
            connection.execute("drop table logged_models")
        before = contents(database.parent)
        assert read(database / "wide").rates.tolist() == [RATES]
        assert contents(database.parent) == before

    def test_a_write_ahead_log_is_read_and_left_alone(self, database):
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("pragma journal_mode = wal")
            with connection:
                connection.execute("update params set value = '128' where value = '64'")
            before = contents(database.parent)
            assert load(database / "wide").stated.arguments == {"model/width": "128"}
            assert contents(database.parent) == before
        assert len(find_logs(database)) == len(MLFLOW_RUNS)
        assert list(database.parent.iterdir()) == [database]

    @pytest.mark.parametrize("damage", [lambda x: x[: len(x) // 2], lambda x: b"oops" + x[4:]])
    def test_a_damaged_database_is_refused(self, damage, database):
        database.write_bytes(damage(database.read_bytes()))
        with pytest.raises(InputError, match=r"mlflow\.db/wide: it is a damaged"):
            load(database / "wide")

    def test_another_database_is_refused(self, mlflow_folder, tmp_path):
        with closing(sqlite3.connect(tmp_path / "study.db")) as connection:
            connection.execute("create table trials (lr)")
        with pytest.raises(InputError, match="it is no MLflow database"):
            load(tmp_path / "study.db")

    def test_without_the_package_the_extra_is_named(self, mlflow_folder, monkeypatch):
        monkeypatch.setitem(sys.modules, "mlflow.store.tracking.dbmodels", None)
        with pytest.raises(InputError, match=r"lrexp\[mlflow\]"):
            load(mlflow_folder / "db")
        assert read(mlflow_folder / "files/mlruns/wide").rates.tolist() == [RATES]

    def test_a_metrics_file_is_read_up_to_a_cut(self, mlflow_folder, saved):
        file = load(mlflow_folder / "files/mlruns/wide").path / "metrics/train/lr"
        assert load(file).stated.arguments == {"model/width": "64"}
        text = file.read_text()
        for cut in range(2, 25):
            assert read(saved(text[:-cut])).rates.tolist() == [RATES[:-1]]
        with pytest.raises(InputError, match="line 2 is 'oops"):
            read(saved(text.replace("\n", "\noops", 1)))


class TestWandB:
    def test_a_run_has_its_rates_config_and_metrics(self, wandb_folder):
        for path in (launch(wandb_folder, "wide"), launch(wandb_folder, "wide") / "run-wide.wandb"):
            log = load(path, with_metrics=True)
            assert (log.source, log.trace.dense, log.trace.rates.tolist()) == ("wandb", True, [RATES])
            assert (log.stated.arguments, log.stated.ended) == ({"model.width": "64", "late": "True"}, True)
            assert {name: x.values[-1] for name, x in log.metrics.items()} == {
                "val/loss": 0.25,
                "test_acc": 0.9,
            }

    def test_other_log_calls_are_no_steps(self, wandb_folder):
        trace = read(launch(wandb_folder, "calls"))
        assert (trace.dense, trace.rates.tolist()) == (True, [RATES])

    def test_a_rate_that_was_only_printed_is_read(self, wandb_folder):
        log = load(launch(wandb_folder, "printed"), with_metrics=True)
        assert (log.trace.rates.tolist(), log.metrics["val_loss"].values[-1]) == ([RATES], 1)

    def test_the_launches_of_a_run_are_joined(self, wandb_folder):
        trace = read(wandb_folder / "latest-run")
        assert (trace.dense, trace.rates.tolist()) == (True, [RATES])
        names = [each.name.rpartition("-")[2] for each in find_logs(wandb_folder)]
        assert sorted(names) == ["calls", "narrow", "printed", "resumed", "wide"]

    def test_the_commands_change_nothing(self, wandb_folder, capsys, tmp_path):
        before = contents(wandb_folder)
        wide, narrow = (str(launch(wandb_folder, name)) for name in ("wide", "narrow"))
        assert main(["check", wide, "--expect", "cosine,peak=0.01"]) == main(["diff", wide, narrow]) == 0
        assert "model.width=64" in winner(capsys, tmp_path, wandb_folder)
        assert (tmp_path / "summary.csv").read_text().count("-resumed") == 1
        assert contents(wandb_folder) == before

    @pytest.mark.parametrize("zeros", [0, 40_000])
    def test_a_file_is_read_up_to_a_cut(self, zeros, wandb_folder, saved):
        data = (launch(wandb_folder, "wide") / "run-wide.wandb").read_bytes()
        sizes = []
        for kept in (20_000, 32_765, 32_768, 32_771, 32_780, 70_001):
            log = load(saved(data[:kept] + bytes(zeros)))
            sizes.append(len(log.trace.steps))
            assert (log.trace.rates.tolist(), log.stated.ended) == ([RATES[: sizes[-1]]], False)
        assert sizes == sorted(sizes) and 0 < sizes[0] < sizes[-1] < len(RATES)

    @pytest.mark.parametrize("place", [0, 11, 5000, 40_000])
    def test_a_damaged_file_is_refused(self, place, wandb_folder, saved):
        data = bytearray((launch(wandb_folder, "wide") / "run-wide.wandb").read_bytes())
        data[place] ^= 0x55
        with pytest.raises(InputError, match=r"it is a damaged \.wandb file"):
            load(saved(data, "run.wandb"))

    def test_without_the_package_the_extra_is_named(self, wandb_folder, monkeypatch):
        monkeypatch.setitem(sys.modules, "wandb.proto", None)
        with pytest.raises(InputError, match=r"lrexp\[wandb\]"):
            load(launch(wandb_folder, "wide"))
