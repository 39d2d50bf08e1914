"""Nothing trained is deleted or overwritten, and a folder has one writer."""

import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from lrexp.__main__ import main
from lrexp.store.commands import shell_word
from lrexp.store.locks import locked

pytestmark = pytest.mark.usefixtures("no_plots")

KINDS = [["schedule=wsd"], ["-m", "seed=0,1"], ["-m", "seed=0,1", "hydra/launcher=basic"]]


def contents(folder):
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    found = {
        str(name): (folder / name).read_bytes()
        for name in files
        if name.name != ".lock" and not name.parts[0].startswith(".previous")
    }
    assert any(name.endswith("checkpoint.pt") for name in found), f"{folder} holds no trained run"
    return found


@pytest.fixture
def into(run, mine):
    def call(folder, *words, status=0):
        return run(
            *mine(), "steps=8", f"hydra.run.dir={folder}", f"hydra.sweep.dir={folder}", *words, status=status
        )

    return call


@pytest.mark.slow
@pytest.mark.parametrize("second", KINDS[:2])
@pytest.mark.parametrize("first", [*KINDS[:2], pytest.param(KINDS[2], marks=pytest.mark.slow)])
def test_every_earlier_run_is_kept_whole_and_resumes(first, second, into, run):
    into("x", *first)
    trained = contents(Path("x"))
    assert "A copy of it is now in x/.previous." in into("x", *second, "dry_run=true").err
    assert contents(Path("x/.previous")) == trained
    assert Path("x/sweep.json").exists() == ("-m" in second)
    into("x", *second, "dry_run=true")
    into("x", *second)
    assert contents(Path("x/.previous-1")) == trained
    resumed = run("resume=x/.previous-1")
    kept = resumed.job(1) if "-m" in first else resumed
    assert (kept.json()["status"], kept.json()["steps"]) == ("done", 8)


@pytest.mark.parametrize("words", KINDS[:2])
def test_a_copy_that_cannot_be_written_stops_the_run(words, into):
    into("x", *words)
    before = contents(Path("x"))
    Path("x/.previous").touch()
    refused = into("x", *words, "lr=0.1", status=1)
    assert refused.err.startswith(f"error: Cannot write {Path('x/.previous').absolute()}")
    assert contents(Path("x")) == before


@pytest.mark.slow
def test_a_full_disk_leaves_the_run_and_its_earlier_copy(into, python, mine):
    resource = pytest.importorskip("resource")
    into("x")
    into("x", "lr=0.1")
    before = contents(Path("x")), contents(Path("x/.previous"))
    words = ("-B", "-m", "lrexp.run", *mine(), "hydra.run.dir=x")
    process = python(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)))
    assert "File too large" in process.communicate()[1]
    assert process.returncode == 1
    assert (contents(Path("x")), contents(Path("x/.previous"))) == before
    assert [path.name for path in Path("x").glob(".previous*")] == [".previous"]


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("bad", ["steps=0", "-m lr=1e-3,fast"])
@pytest.mark.parametrize("words", KINDS[:2])
def test_bad_input_leaves_the_earlier_run_in_its_place(words, bad, into):
    into("x", *words)
    before = contents(Path("x"))
    for _ in range(2):
        into("x", *bad.split(), status=2)
    assert contents(Path("x")) == before
    assert Path("x/sweep.json").exists() == ("-m" in words)
    assert [path.name for path in Path("x").glob(".previous*")] == [".previous"]


def test_the_earlier_run_can_be_the_baseline(into, run):
    into("x")
    assert "x: matches" in into("x", "baselines=[x]").out


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("old", ["x/.previous", "x/.previous/checkpoint.pt", "x"])
def test_a_run_is_not_resumed_into_the_folder_that_holds_it(old, into, run):
    into("x", "stop_after=3")
    into("x", "stop_after=5")
    before = contents(Path("x")), contents(Path("x/.previous"))
    assert "would write over the run" in run(f"resume={old}", "hydra.run.dir=x", status=2).err
    assert (contents(Path("x")), contents(Path("x/.previous"))) == before


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("launcher", ["lrexp_stack", "basic"])
@pytest.mark.parametrize(("name", "subdir"), [("1", "${hydra.job.num}"), ("seed1", "seed${seed}")])
def test_a_run_in_the_way_of_a_sweeps_job_is_kept(name, subdir, launcher, into):
    into(f"x/{name}", "lr=0.1")
    before = Path(f"x/{name}/checkpoint.pt").read_bytes()
    into("x", "-m", "seed=0,1", f"hydra.sweep.subdir={subdir}", f"hydra/launcher={launcher}")
    assert Path(f"x/{name}/.previous/checkpoint.pt").read_bytes() == before


def test_a_reused_folder_does_not_mix_event_files(into):
    pytest.importorskip("tensorboard")
    into("x", "tensorboard=true")
    into("x")
    assert [path.parent for path in Path("x").rglob("events.out.*")] == [Path("x/.previous")]


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("held", "folder", "words"),
    [("x", "x", []), ("x", "x", ["-m"]), ("x", "x/1", []), ("x/1", "x", ["-m"]), ("x/1", "x", [])],
)
def test_a_sweep_and_its_jobs_folders_have_one_writer(held, folder, words, into):
    into("x", "-m", "seed=0,1")
    before = contents(Path("x"))
    with locked(Path(held).absolute()):
        assert f"The folder {held} is in use" in into(folder, *words, status=2).err
    assert contents(Path("x")) == before


@pytest.mark.slow
def test_a_second_run_is_refused_until_the_first_is_killed(into, python, mine, capfd):
    first = python("-m", "lrexp.run", *mine(), "steps=1e6", "checkpoint_every=100", "hydra.run.dir=x")
    try:
        while not Path("x/checkpoint.pt").exists():
            assert first.poll() is None, first.stderr.read()
            time.sleep(0.05)
        record = Path("x/.hydra/overrides.yaml").read_text()
        assert "is in use by another run" in into("x", status=2).err
        assert Path("x/.hydra/overrides.yaml").read_text() == record
        assert main(["report", "x"]) == 2
        assert "is in use by another run" in capfd.readouterr().err
    finally:
        first.kill()
        first.wait()
    into("x")
    assert Path("x/.previous/checkpoint.pt").is_file()


NAMES = [
    "3e-4",
    "null",
    "True",
    "1_000",
    "007",
    "-1",
    "~",
    "a b",
    "a,b",
    "é",
    "it's",
    "a=1",
    "a\\",
    'a"b',
]


@pytest.mark.further_cases_slow
@pytest.mark.skipif(shutil.which("sh") is None, reason="needs a POSIX shell")
@pytest.mark.parametrize("name", NAMES)
def test_the_printed_command_resumes_whatever_the_folders_name(name, into, run, monkeypatch):
    monkeypatch.setenv("FOLDER", f"./{name}")
    printed = into("${oc.env:FOLDER}", "stop_after=3").out.partition("To go on: python -m lrexp.run ")[2]
    word = subprocess.check_output(["sh", "-c", f"printf %s {printed}"], text=True)
    assert run(word).json("notes.json")["resumed_at"] == [3]


def test_a_folder_that_looks_like_a_number_can_be_typed(into, run):
    into("./3e-4", "stop_after=3")
    assert run("resume=3e-4").json("notes.json")["resumed_at"] == [3]


def test_the_printed_command_is_for_where_the_run_was_typed(into):
    printed = into("x", "stop_after=3", "hydra.job.chdir=true").out
    assert shlex.split(printed.partition("To go on: ")[2])[-1] == "resume=x"


@pytest.mark.parametrize("word", ["resume='a b'", "a=[1, 2]", 'a="b c"', "a b\\", 'a b\\"c', "a= ${steps}"])
def test_words_are_quoted_for_windows_as_python_quotes_them(word, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        quoted = shell_word(word)
    assert quoted == subprocess.list2cmdline([word])


@pytest.mark.slow
def test_a_full_disk_leaves_a_stack_its_checkpoints(run, mine, monkeypatch):
    resource = pytest.importorskip("resource")
    words = ["-m", *mine(), "steps=2000", "seed=0,1", "device=cpu"]
    unbroken = run(*words)
    # The history makes each checkpoint 8 kB larger than the last, so the last two do not fit.
    limit = (unbroken.path / "0/checkpoint.pt").stat().st_size - 12_000
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # the limit would cut it short
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        full = run(*words, "hydra.sweep.dir=full", status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert "stacking failed with WriteError" in full.err
    resumed = run("resume=full")
    assert [resumed.job(job).json("notes.json")["resumed_at"] for job in range(2)] == [[1000], [1000]]


@pytest.mark.slow
@pytest.mark.parametrize("words", KINDS[:2])
def test_another_programs_files_are_not_lost(words, into):
    for name in ("events/events.out.tfevents.1.mine", "result/result.json"):
        Path(name).parent.mkdir()
        Path(name).write_text("mine")
        into(Path(name).parent, *words)
    assert Path("events/events.out.tfevents.1.mine").read_text() == "mine"
    assert Path("result/.previous/result.json").read_text() == "mine"


def test_two_jobs_cannot_share_a_folder_under_another_launcher(into):
    words = ("-m", "lr=0.01,0.02", "hydra/launcher=basic", "hydra.sweep.subdir=${seed}")
    assert into("x", *words, status=2).err.count("gives two jobs the same folder") == 1
    assert '"lr": 0.01' in Path("x/0/origin.json").read_text()
