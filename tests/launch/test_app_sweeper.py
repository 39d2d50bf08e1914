"""`hydra/sweeper=lrexp` in a user's own Hydra app, whose loss is a known function of its rate."""

import csv
import json
import math

import pytest

APP = """
import math, os, random, signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any
import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

@dataclass
class Typed:
    lr: float = 0.002
    scheduler: Any = None

ConfigStore.instance().store(name="typed", node=Typed, package="model")
HERE = Path(__file__).parent.absolute()

@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg):
    with open(HERE / "calls", "a") as file:
        file.write(f"{cfg.model.scheduler.name} {cfg.model.lr} {cfg.run.seed}\\n")
    if HydraConfig.get().job.num == int(os.environ.get("KILL_AT", -1)):
        os.kill(os.getpid(), signal.SIGKILL)
    Path(HydraConfig.get().runtime.output_dir, "result.json").write_text("the app's own")
    if cfg.model.lr > 0.2:
        return math.nan
    noise = random.Random(f"{cfg.run.seed} {cfg.model.lr}").gauss(0, 0.002)
    loss = cfg.model.scheduler.cost + 0.1 * math.log10(cfg.model.lr / 0.02) ** 2 + noise
    return {"loss": loss, "gain": -loss, "nothing": None}[cfg.returns]

if __name__ == "__main__":
    main()
"""
CONFIG = """
defaults: [{model/scheduler: step}, _self_]
model: {lr: 0.002}
run: {seed: 7}
returns: loss
api_key: null
devices: 1
"""
SEARCH = ["model.lr=auto", "model/scheduler=cosine,step", "hydra.sweeper.seed_key=run.seed"]


@pytest.fixture
def app(tmp_path, python):
    (tmp_path / "train.py").write_text(APP)
    (tmp_path / "conf/model/scheduler").mkdir(parents=True)
    (tmp_path / "conf/config.yaml").write_text(CONFIG)
    (tmp_path / "conf/schema.yaml").write_text(
        CONFIG.replace("[{", "[typed, {").replace("model: {lr: 0.002}", "")
    )
    for name, cost in {"cosine": 1.0, "step": 1.5, "wsd": 1.2}.items():
        (tmp_path / f"conf/model/scheduler/{name}.yaml").write_text(f"name: {name}\ncost: {cost}")

    def run(*words, status=0, folder="sweep"):
        """What it printed, and the jobs that it ran."""
        (tmp_path / "calls").write_text("")
        process = python("train.py", "-m", "hydra/sweeper=lrexp", f"hydra.sweep.dir={folder}", *words)
        out, err = process.communicate()
        assert process.returncode == status, err
        return out + err, (tmp_path / "calls").read_text().splitlines()

    return run


def verdict(folder):
    return json.loads((folder / "verdict.json").read_text())


def rows(folder):
    listed = csv.DictReader((folder / "summary.csv").read_text().splitlines())
    return [
        (row["job"], row["model/scheduler"], row["model.lr"], row["seed"], row["score"]) for row in listed
    ]


@pytest.mark.slow
def test_it_finds_the_best_setting_and_says_what_to_change(app, tmp_path):
    text, calls = app(*SEARCH, "api_key=hunter2secret", "devices=auto")
    found = verdict(tmp_path / "sweep")
    assert found["best"]["model/scheduler"] == "cosine"
    assert abs(math.log(found["best"]["model.lr"] / 0.02)) < math.log(1.6)
    assert (found["current"], found["beats_current"]) == (
        {"model/scheduler": "step", "model.lr": 0.002},
        True,
    )
    assert calls[0] == "step 0.002 7" and len(calls) == len(set(calls)) == len(rows(tmp_path / "sweep")) <= 24
    assert f"python train.py model/scheduler=cosine model.lr={found['best']['model.lr']}" in text
    assert (tmp_path / "sweep/0/result.json").read_text() == "the app's own"
    own = [*(tmp_path / "sweep/.lrexp").rglob("*.json"), *(tmp_path / "sweep").glob("*.json")]
    assert not any("hunter2" in file.read_text() for file in [*own, tmp_path / "sweep/report.html"])


@pytest.mark.slow
def test_it_goes_on_after_a_kill_and_notices_changed_code(app, tmp_path, monkeypatch):
    words = [*SEARCH, "hydra.sweeper.trials=5"]
    _, unbroken = app(*words, folder="whole")
    with monkeypatch.context() as patch:
        patch.setenv("KILL_AT", "4")
        app(*words, status=-9)
    assert app(*words)[1] == unbroken[4:]
    assert rows(tmp_path / "sweep") == rows(tmp_path / "whole")
    (tmp_path / "train.py").write_text(APP + "# a comment\n")
    again = app(*words)[1]
    # The first job shows that its family is as it was, and the first round shows that of the other.
    assert again == [unbroken[0], *[call for call in unbroken if call.startswith("cosine")][:3]]
    (tmp_path / "train.py").write_text(
        APP.replace("+ noise", "+ noise + (cfg.model.scheduler.name == 'cosine')")
    )
    assert {call.split()[0] for call in app(*words)[1][1:]} >= {"cosine"}
    assert verdict(tmp_path / "sweep")["best"]["model/scheduler"] == "step"
    (tmp_path / "train.py").write_text(APP.replace("lr / 0.02", "lr / 0.0005"))
    assert len(app(*words)[1]) == len(rows(tmp_path / "sweep"))
    assert verdict(tmp_path / "sweep")["best"]["model.lr"] < 0.002
    assert "another command" in app("model.lr=auto", status=2)[0]


READS_DATA = APP.replace("lr / 0.02", "lr / float(Path(cfg.data_dir, 'best').read_text())")
SHORT = ["model.lr=auto", "hydra.sweeper.trials=5"]


@pytest.mark.slow
@pytest.mark.parametrize("where", ["${hydra:runtime.cwd}/first", "${oc.env:DATA}"])
def test_it_runs_again_with_other_data_and_not_for_its_own_outputs(app, tmp_path, monkeypatch, where):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("DATA", "first")
    downloads = (
        '    if not (best := Path(cfg.data_dir, "best")).exists(): best.write_text("0.02")\n    noise ='
    )
    code = READS_DATA.replace("    noise =", downloads)
    (tmp_path / "train.py").write_text(
        code.replace("    return {", '    Path("s.csv").write_text(str(loss))\n    return {')
    )
    keys = f"data_dir: {where}\nroot: {tmp_path}\nfile: ${{hydra:runtime.output_dir}}/x"
    (tmp_path / "conf/config.yaml").write_text(CONFIG + keys)
    assert "changed" not in app(*SHORT)[0]
    assert app(*SHORT)[1] == []
    assert verdict(tmp_path / "sweep")["best"]["model.lr"] > 0.002
    monkeypatch.setenv("DATA", "second")
    (tmp_path / ("second" if "DATA" in where else "first") / "best").write_text("0.0005")
    app(*SHORT)
    assert verdict(tmp_path / "sweep")["best"]["model.lr"] < 0.002


@pytest.mark.slow
def test_code_that_is_edited_during_a_search_is_named_and_its_jobs_run_again(app, tmp_path):
    edits = (
        '    if HydraConfig.get().job.num and os.path.exists("new"): os.rename("new", "net.py")\n    noise ='
    )
    code = APP.replace("    noise =", edits).replace("+ noise", '+ noise + eval(Path("net.py").read_text())')
    for name, text in {"train.py": code, "net.py": "0", "new": "-5"}.items():
        (tmp_path / name).write_text(text)
    text, first = app(*SHORT)
    assert f"net.py (for jobs 1-{len(first) - 1})" in text
    assert verdict(tmp_path / "sweep")["best"] is None
    (tmp_path / "net.py").write_text("0")
    text, again = app(*SHORT)
    assert first[0] not in again and first[1] in again
    assert "net.py" not in text
    listed = csv.DictReader((tmp_path / "sweep/summary.csv").read_text().splitlines())
    assert min(float(row["score"]) for row in listed) > 1


@pytest.mark.slow
@pytest.mark.parametrize("in_workers", [False, True])
def test_an_edited_module_costs_the_winner_only_where_jobs_import_it_anew(app, tmp_path, in_workers):
    if in_workers:
        pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    edits = '    if HydraConfig.get().job.num == 1: os.rename("new", "net.py")\n    noise ='
    code = "import net" + APP.replace("    noise =", edits).replace("+ noise", "+ noise + net.more")
    for name, text in {"train.py": code, "net.py": "more = 0", "new": "more = -5"}.items():
        (tmp_path / name).write_text(text)
    text, _ = app(*SHORT, *(["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"] if in_workers else []))
    assert "net.py (for job" in text
    assert (verdict(tmp_path / "sweep")["best"] is None) == in_workers


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action", "status", "message"),
    [
        ("signal.raise_signal(signal.SIGINT)", 130, "Stopped. To go on"),
        ('Path("conf/config.yaml").write_text("model: [")', 2, "not valid YAML"),
    ],
)
def test_a_search_that_is_cut_short_says_how_to_go_on(app, tmp_path, action, status, message):
    once = f'    if HydraConfig.get().job.num == 1 and os.path.exists("once"): os.remove("once"); {action}\n'
    (tmp_path / "train.py").write_text(APP.replace("    noise =", once + "    noise ="))
    (tmp_path / "once").touch()
    text, first = app(*SHORT, status=status)
    assert message in text and "hydra.sweep.dir=sweep." in text and "Traceback" not in text
    (tmp_path / "conf/config.yaml").write_text(CONFIG)
    assert first[0] not in app(*SHORT)[1]
    assert verdict(tmp_path / "sweep")["best"]["model.lr"] > 0.002


@pytest.mark.slow
def test_an_edit_of_the_config_ends_the_search_and_no_job_runs_with_it(app, tmp_path):
    option = tmp_path / "conf/model/scheduler/step.yaml"
    before = option.read_text()
    (tmp_path / "new").write_text("name: edited\ncost: -9")
    edits = f'    if HydraConfig.get().job.num and os.path.exists("new"): os.rename("new", "{option}")\n'
    (tmp_path / "train.py").write_text(APP.replace("    if cfg.model.lr >", edits + "    if cfg.model.lr >"))
    text, first = app(*SHORT, status=2)
    assert "config was changed during the search" in text
    assert "keep the program as it is" not in text
    assert [call.split()[0] for call in first] == ["step", "step"]
    option.write_text(before)
    assert first[0] not in app(*SHORT)[1]
    listed = csv.DictReader((tmp_path / "sweep/summary.csv").read_text().splitlines())
    assert min(float(row["score"]) for row in listed) > 1


@pytest.mark.slow
def test_a_typed_key_a_maximum_and_no_seed_under_joblib(app, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    keys = [
        "+hydra.sweeper.params={model.lr:auto}",
        "hydra.sweeper.direction=maximize",
        "hydra.sweeper.trials=7",
    ]
    text, _ = app("returns=gain", "model/scheduler=cosine,wsd", *launcher, *keys, "--config-name=schema")
    assert "python train.py --config-name=schema model/scheduler=cosine model.lr=" in text
    found = verdict(tmp_path / "sweep")
    assert found["best"]["model/scheduler"] == "cosine"
    assert abs(math.log(found["best"]["model.lr"] / 0.02)) < math.log(2.1)
    assert (found["seeds"], found["current"]["model/scheduler"]) == (1, "step")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["model.lr=auto", "returns=nothing"], "returned None. Return its score"),
        pytest.param(["model.lr=0.1,0.2"], "exactly one key that is auto", marks=pytest.mark.slow),
        pytest.param(["+lr=auto"], "no rate for the search to start at", marks=pytest.mark.slow),
        pytest.param([*SEARCH, "hydra.sweeper.seed_key=sed"], "not in the config", marks=pytest.mark.slow),
        pytest.param([*SEARCH, "hydra.sweeper.direction=up"], "minimize", marks=pytest.mark.slow),
    ],
)
def test_bad_input_is_named(app, words, message):
    text, calls = app(*words, status=2)
    assert message in text and "Traceback" not in text and len(calls) <= 1
