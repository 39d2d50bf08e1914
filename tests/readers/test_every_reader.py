"""What holds for every log format and config system, and that a new one takes a single file."""

import json
import pkgutil
import re
import shutil
from pathlib import Path

import pytest

import lrexp
from lrexp.errors import InputError
from lrexp.readers import configs, logs
from lrexp.readers.logs import LineFormat
from lrexp.readers.source import Source
from lrexp.readers.sources import CONFIG_SYSTEMS, EXPORTS, LOG_FORMATS, load

READERS = [*LOG_FORMATS, *EXPORTS, *CONFIG_SYSTEMS]
NEW_FILES = {
    "logs/toy.py": r"""
from lrexp.readers.logs import LineFormat, LogFormat
from lrexp.readers.numbering import Numbering

class ToyLines(LineFormat):
    name, title = "toy", "Toy"
    pattern = r"^Update (?P<step>\d+) of (?P<length>\d+): eta (?P<lr>\S+),"
    numbering = Numbering(first_step=1)

class ToyTable(LogFormat):
    name, title = "toy", "Toy"
    file_names = ("toy.csv",)
    rate_name = "toy/eta"
    step_name = "tick"
    numbering = Numbering(first_step=1)
""",
    "configs/toy.py": """
from lrexp.readers.configs import AUTO, ConfigSystem

class Toy(ConfigSystem):
    name, title = "toy-config", "Toy"
    marks = ("toy_gamma",)
    defaults = {"max_steps": AUTO, "lr": AUTO, "toy_gamma": 0.5}
    length_key, peak_key = "max_steps", "lr"

    def rates(self, keys):
        return [lambda step: keys["lr"] * keys["toy_gamma"] ** step]
""",
    "../translation/targets/toy.py": """
from lrexp.readers.configs.toy import Toy
from lrexp.translation.targets import KeyForm, Target

class ToyTarget(Target):
    name, system = "toy", Toy()

    def forms(self, features):
        return [KeyForm(lambda f: {"max_steps": f.steps, "lr": f.peak, "toy_gamma": f.gamma})]
""",
}
READ_EACH = """
import json, sys
sys.path.insert(0, ".")
from lrexp.cli.options import SOURCE_HELP
from lrexp.errors import InputError
from lrexp.readers.configs import Supplied
from lrexp.readers.sources import load
from lrexp.translation import translate

def read(path, **supplied):
    try:
        log = load(path, supplied=Supplied(**supplied))
    except InputError as error:
        return str(error)
    return log.source, log.trace.steps.tolist(), log.trace.rates[0].tolist(), log.trace.length

print(json.dumps({
    **{name: read(name) for name in ("lines", "folder", "records", "config", "prose")},
    **{name: read(name) for name in ("ticks", "tick_records")},
    "set": read("config", steps=3, settings={"lr": "2"}, run_steps=9, run_lr=7.0),
    "baseline": read("config", run_steps=2, run_lr=4.0),
    "help": SOURCE_HELP,
    "translation": translate(load("halving"), "toy").text,
}))
"""


@pytest.mark.parametrize("package", [logs, configs])
def test_every_file_defines_a_reader(package):
    files = {f"{package.__name__}.{each.name}" for each in pkgutil.iter_modules(package.__path__)}
    assert f"{package.__name__}.deepspeed" in files
    assert files <= {type(reader).__module__ for reader in READERS}


@pytest.mark.parametrize("reader", READERS, ids=lambda reader: type(reader).__name__)
def test_a_reader_is_described_and_takes_no_other_file(reader, saved):
    assert re.fullmatch(r"[a-z0-9-]+", reader.name) and reader.title and type(reader).__doc__
    assert not reader.detect(Source(saved("Dear diary,\nthe loss went down.\n"), None, lambda names: False))
    plain = Source(saved("iter,lr\n0,0.1\n1,0.2\n"), None, lambda names: "lr" in names)
    assert reader.detect(plain) == (reader.name == "table")
    if isinstance(reader, LineFormat):
        groups = re.compile(reader.pattern).groupindex
        assert "lr" in groups and ("step" in groups or "epoch" in groups)


def test_a_folder_with_several_logs_stands_for_the_first_of_them(saved, tmp_path):
    names = ["trace.csv", "trainer_state.json", "metrics.csv", "results.csv", "summary.csv"]
    for rate, name in reversed(list(enumerate(names))):
        saved(f"step,lr\n0,{rate}\n", name)
        assert load(tmp_path).trace.rates.tolist() == [[rate]]


def test_a_runs_origin_gives_its_length_and_is_named_when_it_is_broken(saved, tmp_path):
    saved("step,epoch,lr,loss\n0,0,0.1,2\n1,0,0.2,1\n", "trace.csv")
    saved('{"format": 1, "total_steps": 9, "range_test": true}', "origin.json")
    log = load(tmp_path)
    assert (log.source, log.trace.length, log.range_test, log.length_assumed) == ("lrexp", 9, True, False)
    origin = saved("{", "origin.json")
    with pytest.raises(InputError, match=f"^Cannot read {re.escape(str(origin))}: it is not JSON"):
        load(tmp_path)


def test_a_new_format_or_system_is_one_file(python, saved, tmp_path, monkeypatch):
    ignored = shutil.ignore_patterns("__pycache__", "data")
    shutil.copytree(Path(lrexp.__file__).parent, tmp_path / "lrexp", ignore=ignored)
    for name, code in NEW_FILES.items():
        saved(code, f"lrexp/readers/{name}")
    (tmp_path / "folder").mkdir()
    saved("step toy/eta\n10 0.5\n20 0.25\n", "folder/toy.csv")
    saved('{"step": 10, "toy/eta": 0.5}\n{"step": 20, "toy/eta": 0.25}\n', "records")
    saved("Starting\nUpdate 10 of 30: eta 0.5, loss 2\nUpdate 20 of 30: eta 0.25, loss 1\n", "lines")
    saved("Tick,toy/eta,cost\n10,0.5,2\n20,0.25,1\n", "ticks")
    saved('{"tick": 10, "toy/eta": 0.5}\n{"tick": 20, "toy/eta": 0.25}\n', "tick_records")
    saved("toy_gamma: 0.25\n", "config")
    saved("Dear diary\n", "prose")
    saved("step,lr\n0,8\n1,4\n2,2\n3,1\n", "halving")
    monkeypatch.chdir(tmp_path)
    out, err = python("-c", READ_EACH).communicate()
    assert out, err
    found = json.loads(out)
    assert found["lines"] == ["toy", [9, 19], [0.5, 0.25], 30]
    assert found["folder"] == found["records"] == ["toy", [9, 19], [0.5, 0.25], None]
    assert found["ticks"] == found["tick_records"] == ["toy", [9, 19], [0.5, 0.25], None]
    assert found["config"].endswith("Add --steps N --set lr=VALUE.")
    assert found["set"] == ["toy-config", [0, 1, 2], [2, 0.5, 0.125], 3]
    assert found["baseline"] == ["toy-config", [0, 1], [4, 1], 2]
    assert found["translation"] == "max_steps: 4\nlr: 8.0\ntoy_gamma: 0.5\n"
    assert (found["prose"].count("Toy"), found["help"].count("Toy")) == (2, 1)
