"""Jobs that run side by side with GPUs and cores of their own, and what a CPU can show of the GPU paths."""

import json
import os
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from lrexp.errors import SettingError
from lrexp.execution.slots import Slot, make_slots, visible_gpus
from lrexp.execution.stacked import graphs, optimizers
from lrexp.execution.stacked.stack import Stack
from lrexp.training import busy, devices

pytestmark = pytest.mark.usefixtures("no_plots")
forks = pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="forks, without CUDA")

TASK = """
import json, os, signal, time, pathlib, torch, lrexp

def build(wait_for=0, send=None):
    def loss(output, target):
        if send and torch.initial_seed() == 1:
            os.kill(os.getpid(), getattr(signal, send))
        return torch.nn.functional.mse_loss(output, target)

    seed = torch.initial_seed()
    seen = [os.environ.get("CUDA_VISIBLE_DEVICES"), torch.get_num_threads()]
    pathlib.Path(f"seed{seed}").write_text(json.dumps(seen))
    # The first job holds its slot until a later one has started.
    for _ in range(6000 * (seed == 0 and os.environ.get("CUDA_VISIBLE_DEVICES") == "3")):
        time.sleep(0.01 * (not pathlib.Path(f"seed{wait_for}").exists()))
    rows = [(torch.ones(2), torch.ones(1))] * 8
    return lrexp.Task(torch.nn.Linear(2, 1), rows, rows, loss, stackable=False)
"""
WORDS = ("-m", "task=mine", "batch_size=4", "steps=6", "baselines=[]")


@pytest.mark.parametrize(
    ("listed", "gpus"),
    [("", []), ("2, 0", ["2", "0"]), ("1,-1,2", ["1"]), ("GPU-8a,MIG-b", ["GPU-8a", "MIG-b"])],
)
def test_the_visible_gpus_are_read_as_cuda_reads_them(listed, gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert visible_gpus() == gpus


def test_slots_divide_the_gpus_and_the_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    assert make_slots(None, 2, list("abcde")) == [Slot(("a", "b"), 4), Slot(("c", "d"), 4)]
    assert [slot.gpus for slot in make_slots(3, 1, list("ab"))] == [("a",), ("b",), ("a",)]
    assert make_slots(None, 1, []) == make_slots(None, 1, ["a"]) == [Slot()]
    assert make_slots(2, 1, [])[1].environment() == {"OMP_NUM_THREADS": "4"}
    with pytest.raises(SettingError, match="gpus_per_job=3 is more than the 2 visible GPUs"):
        make_slots(None, 3, list("ab"))


@forks
def test_a_gpu_is_handed_on_as_its_job_ends(run, own, tmp_path, monkeypatch):
    words = (
        own(TASK, task_mine="{_target_: mine.build, wait_for: 3}"),
        *WORDS,
        "seed=0,1,2,3",
        "device=auto",
    )
    in_turn = run(*words, "precision=bf16")
    for file in tmp_path.glob("seed?"):
        file.unlink()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    sweep = run(*words, "precision=bf16")
    seen = [json.loads((tmp_path / f"seed{seed}").read_text()) for seed in range(4)]
    assert seen == [["3", 1], ["5", 1], ["5", 1], ["5", 1]]
    assert [sweep.job(n).rows() for n in range(4)] == [in_turn.job(n).rows() for n in range(4)]
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3,5"


@forks
@pytest.mark.slow
def test_a_search_never_builds_its_task_in_the_main_process(run, own, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    code = TASK.replace('f"seed{seed}"', 'f"pid{os.getpid()}"')
    run(own(code, task_mine="_target_: mine.build"), *WORDS, "lr=auto", "trials=4", "device=auto")
    gpus = {json.loads(file.read_text())[0] for file in tmp_path.glob("pid*")}
    assert gpus == {"0", "1"} and not (tmp_path / f"pid{os.getpid()}").exists()


@forks
@pytest.mark.slow
def test_stacks_and_shared_steps_still_work_beside_slots(run, mine, monkeypatch, cores):
    cores(2)
    torch.ones(999, 999).sum()  # starts this process's threads, which a fork lacks
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert "Stacked: jobs 0-1" in run("-m", *mine(), "steps=6", "seed=0,1", "parallel=2").err
    words = ("task=tiny_text", "batch_size=256", "baselines=[]", "schedule=constant,wsd", "schedule.warmup=0")
    sweep = run("-m", *words, "steps=10", "seed=0,1", "parallel=2", "optimizer=adafactor")
    assert [row["shared_steps"] for row in sweep.rows("summary.csv")] == ["0", "0", "9", "9"]


@forks
@pytest.mark.slow
def test_a_job_whose_process_dies_fails_alone(run, own):
    flag = own(TASK, task_mine="{_target_: mine.build, send: SIGKILL}")
    sweep = run(flag, *WORDS, "seed=0,1,2", "parallel=2", status=1)
    assert [row["status"] for row in sweep.rows("summary.csv")] == ["done", "failed", "done"]
    assert sweep.job(1).json()["error"] == "The job's process ended (Killed)."


@forks
@pytest.mark.slow
def test_sigterm_stops_every_slot_and_starts_no_other_job(run, own, tmp_path):
    flag = own(TASK, task_mine="{_target_: mine.build, send: SIGTERM}")
    sweep = run(flag, *WORDS, "steps=999999", "seed=0,1,2", "parallel=2", status=143)
    assert [row["status"] for row in sweep.rows("summary.csv")] == ["stopped"] * 3
    assert (sweep.path / "1/checkpoint.pt").exists() and not (tmp_path / "seed2").exists()


@pytest.mark.parametrize(("free", "policy"), [(1.9, None), (1.0, "PASSIVE")])
def test_threads_sleep_only_where_a_core_is_taken(free, policy, monkeypatch):
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": "2"})
    monkeypatch.setattr(busy, "time", SimpleNamespace(monotonic=iter([0, 1]).__next__))
    monkeypatch.setattr(busy, "_idle_seconds", iter([(0, 2), (free, 2)]).__next__)
    with busy.measuring_load():
        pass
    assert os.environ.get("OMP_WAIT_POLICY") == policy


@pytest.mark.parametrize(
    ("task", "threads"), [("tiny_text", 1), pytest.param("text", 2, marks=pytest.mark.slow)]
)
def test_only_a_small_model_trains_with_one_thread(task, threads, run, cores):
    cores(2)
    seen = set()
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: seen.add(torch.get_num_threads())):
        run(f"task={task}", "steps=2", "baselines=[]")
    assert (seen, torch.get_num_threads()) == ({threads}, 2)


def test_a_workers_gpu_becomes_the_current_one(monkeypatch):
    current = []
    for name, stand_in in {"is_available": lambda: True, "set_device": current.append}.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [devices.pick_device("auto", 1)] == current == [torch.device("cuda:1")]


def test_an_expanded_tensor_can_be_pinned(monkeypatch):
    # As torch pins: into new memory with the same strides
    monkeypatch.setattr(
        torch.Tensor, "pin_memory", lambda t: torch.empty_strided(t.shape, t.stride()).copy_(t)
    )
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *_, **__: tensor)
    assert devices.upload(torch.arange(2.0).expand(3, 2), torch.device("cuda")).tolist() == [[0, 1]] * 3


@pytest.mark.parametrize("fused", [False, True])
def test_only_a_fused_adamw_may_be_captured(fused, run, mine, monkeypatch):
    if fused and not devices.can_fuse(torch.device("cpu")):
        pytest.skip("needs torch 2.4")
    verify, seen = Stack.verify, []
    monkeypatch.setattr(optimizers, "can_fuse", lambda device: fused)
    monkeypatch.setattr(Stack, "verify", lambda stack: (seen.append(stack.is_capturable), verify(stack)))
    run("-m", *mine(), "steps=2", "seed=0,1")
    assert seen == [fused]


def test_a_failed_capture_is_named_and_followed_by_one_that_succeeds(monkeypatch, capsys):
    captures = []
    cuda = SimpleNamespace(
        Stream=str, CUDAGraph=object, current_stream=str, stream=nullcontext, device=nullcontext
    )
    cuda.graph = lambda graph, stream: nullcontext(captures.append(graph))
    monkeypatch.setattr(graphs, "torch", SimpleNamespace(cuda=cuda, empty=torch.empty, zeros=torch.zeros))

    def update(rows):
        raise RuntimeError("operation not permitted when stream is capturing")

    graphed = graphs.GraphedUpdate(update, torch.device("cpu"))
    graphed._record((torch.zeros(1),))
    assert (graphed.graph, len(captures)) == (None, 2)
    assert "without a CUDA graph: operation not permitted" in capsys.readouterr().err
