"""`lrexp run`, its tab completion, and `lrexp --version`."""

import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import pytest

from lrexp.__main__ import main

ROOT = Path(__file__).parents[1]
MINE = ["--config-dir=my_conf", "task=mine", "batch_size=8", "baselines=[]", "device=cpu"]


@pytest.fixture
def script(tmp_path, monkeypatch, mine):
    """`lrexp` as pip writes it, on the PATH. The user's module `mine` is only in the current folder."""
    path = tmp_path / "bin/lrexp"
    path.parent.mkdir()
    path.write_text(f"#!{sys.executable}\nimport sys\nfrom lrexp.__main__ import main\nsys.exit(main())\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", str(path.parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    return path


def python(*words):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def test_the_version_is_that_of_the_package(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"lrexp {metadata.version('lrexp')}\n"


def test_the_help_names_run_without_loading_hydra_or_torch(script):
    _, out, err = python("-X", "importtime", script, "--help")
    assert "{run,watch,check," in out
    assert "argparse" in err and not re.search(r"\| +(hydra|omegaconf|torch|matplotlib)$", err, re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("word", "status", "shown"),
    [("--help", 0, "== Keys"), ("--hydra-help", 0, "lrexp run -sc"), ("schedule=cosin", 2, "cosine")],
)
def test_the_three_spellings_print_the_same(word, status, shown, script):
    found = python("-m", "lrexp.run", word)
    assert found[0] == status and shown in found[1] + found[2]
    assert python(script, "run", word) == python("-m", "lrexp", "run", word) == found


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["lrexp_stack", "joblib", "submitit_local"])
def test_every_launcher_finds_a_module_in_the_current_folder(launcher, script):
    words = ["-m", *MINE, "steps=6", "lr=1e-6,0.05", f"hydra/launcher={launcher}", "hydra.sweep.dir=out"]
    status, _, err = python(script, "run", *words)
    assert status == 0, err
    assert json.loads(Path("out/verdict.json").read_text())["best"] == {"lr": 0.05}
    assert "python -m lrexp.run -m" in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_signal_stops_the_run_with_its_status(script):
    words = [*MINE, "steps=1e6", "checkpoint_every=5", "hydra.run.dir=out"]
    with subprocess.Popen([sys.executable, script, "run", *words], stdout=subprocess.DEVNULL) as process:
        while not Path("out/checkpoint.pt").exists() and process.poll() is None:
            time.sleep(0.05)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert json.loads(Path("out/result.json").read_text())["status"] == "stopped"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sched", "schedule. schedule="),
        ("schedule=co", "schedule=constant schedule=cosine"),
        ("lr=1,2 -m schedule=cosine,w", "schedule=cosine,wsd"),
        ("-m schedule=step,cosine schedule.gam", "schedule.gamma="),
        ("schedule.gam", ""),
        ("--config-dir my_conf task=m", "task=mine"),
        ("lre", ""),
        ("resume=./", ""),
        ("--conf", ""),
    ],
)
def test_the_candidates(line, expected, run, mine, monkeypatch):
    monkeypatch.setenv("COMP_LINE", f"lrexp run {line}")
    assert run("-sc", "query=bash", as_typed=True).out.split() == expected.split()


def test_an_unknown_shell_is_refused(run):
    assert "bash, zsh or fish" in run("-sc", "install=csh", as_typed=True, status=2).err


COMPLETED = {
    "lrexp ch": "lrexp check ",
    "lrexp run sched": "lrexp run schedule",
    "lrexp run schedule=ws": "lrexp run schedule=wsd ",
    "lrexp run see": "lrexp run seed=",
    "lrexp run resume=mine.p": "lrexp run resume=mine.py ",
    "lrexp check mine.p": "lrexp check mine.py ",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shell", "setup"), [("bash --norc", ":"), ("zsh -f", "bindkey -e; autoload compinit; compinit -uD")]
)
def test_tab_in_a_real_shell(shell, setup, script, tmp_path):
    pty = pytest.importorskip("pty")
    if not shutil.which(shell.split()[0]):
        pytest.skip(f"needs {shell}")
    ours, theirs = pty.openpty()

    def answer(keys):
        os.write(ours, keys.encode())
        text = b""
        while not (found := re.search(rb"<<(.*)>>", text)):
            assert select.select([ours], [], [], 60)[0], text
            text += os.read(ours, 4096)
        return found[1].decode()

    def printed(keys):
        """The line after these keys: Ctrl-A and Ctrl-E wrap it in a command that prints it."""
        return answer(f"{keys}\x01printf '<%s>\\n' '<\x05>'\n")

    env = os.environ | {"TERM": "dumb", "HOME": str(tmp_path), "INPUTRC": os.devnull}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(shell.split(), env=env, start_new_session=True, **streams) as process:
        try:
            install = f'{setup}; eval "$(lrexp run -sc install=bash)"'
            assert answer(f"{install}; printf '<%s>\\n' '<ready>'\n") == "ready"
            # One more key, or zsh would take back the space that it adds
            assert {line: printed(f"{line}\tx")[:-1] for line in COMPLETED} == COMPLETED
            assert answer('eval "$(lrexp run -sc uninstall=bash)"; printf \'<%s>\\n\' "<$?>"\n') == "0"
            assert printed("lrexp ch\t") == "lrexp ch"
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("fish"), reason="needs fish")
def test_completion_in_fish(script, tmp_path):
    asked = "; ".join(f"complete -C '{line}'" for line in COMPLETED)
    command = ["fish", "--no-config", "-c", f"lrexp run -sc install=fish | source; {asked}"]
    out = subprocess.check_output(command, text=True, env=os.environ | {"HOME": str(tmp_path)})
    assert " ".join(out.split()) == "check schedule. schedule= schedule=wsd seed= resume=mine.py mine.py"
