import pytest
import torch
from pytest import approx

pytestmark = pytest.mark.usefixtures("no_plots")

# The loss is the one weight itself, so it falls by each rate that is applied.
WEIGHT = """
import torch, lrexp
from torch.utils.data import TensorDataset

def build(overflow=(), slope=1.0, late=None):
    model = torch.nn.Embedding(1, 1)
    torch.nn.init.zeros_(model.weight)
    model.second = torch.nn.Parameter(torch.zeros(()))
    calls = []

    def loss(output, target):
        calls.append(None)
        if len(calls) in overflow and output.requires_grad:
            output.register_hook(lambda gradient: gradient * torch.inf)
        return slope * output.mean() + (model.second if late and len(calls) > late else 0)

    rows = TensorDataset(torch.zeros(8).long(), torch.zeros(8))
    return lrexp.Task(model, rows, rows, loss)
"""
LINEAR = (
    "schedule=linear",
    "schedule.warmup=0",
    "lr=1",
    "optimizer=sgd",
    "optimizer.momentum=0",
    "batch_size=1",
)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def weight(request, own, run):
    flag = own(WEIGHT, task_weight="_target_: mine.build")
    return lambda *words: run(flag, "task=weight", *LINEAR, "baselines=[]", f"device={request.param}", *words)


def test_the_schedule_counts_updates_and_not_batches(weight):
    done = weight("epochs=1", "accumulate=2")
    assert done.column("lr") == [1, 0.75, 0.5, 0.25]
    assert [*done.column("loss"), done.json()["val_loss"]] == [0, -1, -1.75, -2.25, -2.5]


@pytest.mark.parametrize("fused", ["null", "false"])
def test_a_skipped_fp16_update_does_not_move_the_schedule(fused, weight):
    done = weight("steps=4", "precision=fp16", "+task.overflow=[2]", f"optimizer.fused={fused}")
    assert done.column("lr") == [1, 0.75, 0.5, 0.25]
    assert [*done.column("loss"), done.json()["val_loss"]] == [0, -1, -1.75, -2.25, -2.5]


def test_fp16_that_overflows_at_every_scale_has_diverged(weight):
    assert weight("steps=4", "precision=fp16", "+task.slope=inf").json()["status"] == "diverged"


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_clipping_limits_the_true_gradient(precision, weight):
    done = weight("steps=2", "+task.slope=10", "clip_norm=2", f"precision={precision}")
    assert done.column("loss") == approx([0, -20], rel=1e-5)


def test_accumulating_equals_a_larger_batch(run):
    larger, accumulated = (
        run("steps=30", *words.split()) for words in ("batch_size=64", "batch_size=16 accumulate=4")
    )
    assert accumulated.column("loss") == approx(larger.column("loss"), abs=1e-5)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_is_near_to_full_and_not_equal(precision, run):
    half, full = (run("steps=10", f"precision={each}").column("loss") for each in (precision, "fp32"))
    assert half != full
    assert half == approx(full, abs=0.02)


@pytest.mark.gpu
def test_auto_takes_the_gpu_and_gives_the_losses_of_the_cpu(run):
    first, again, cpu = (run(f"device={device}") for device in ("auto", "auto", "cpu"))
    assert (first.json()["device"], first.json()["val_accuracy"] >= 0.95) == ("cuda", True)
    assert first.rows() == again.rows()
    assert first.column("loss")[:50] == approx(cpu.column("loss")[:50], abs=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize(("before", "after"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_any_device(before, after, run, mine):
    words = [*mine(layer="dropout" if before == after else "norm"), "steps=24", f"device={before}"]
    resumed = run(f"resume={run(*words, 'stop_after=8').path}", f"device={after}")
    assert resumed.column("loss") == approx(run(*words).column("loss"), abs=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("words", [["seed=0"], ["-m", "seed=0,1"]])
def test_the_host_does_not_wait_for_the_gpu_at_each_step(words, run):
    import warnings

    def waits(steps):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                run(*words, "device=cuda", f"steps={steps}", "clip_norm=1", "baselines=[]")
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("synchroniz" in str(each.message) for each in caught)

    few = waits(200)
    assert few > 0
    assert waits(1200) - few <= 1000 / 40


@pytest.mark.parametrize("fused", ["null", "true"])
@pytest.mark.parametrize(
    ("words", "val_loss"),
    [
        # Momenta of 1, 1.5, 1.75 and 1.875, at rates of 1, 0.75, 0.5 and 0.25
        ("precision=fp16 +task.overflow=[1]", -3.46875),
        # A second weight joins for the last two updates, with momenta of 1 and 1.5.
        ("+task.late=2", -3.46875 - 0.875),
    ],
)
def test_sgds_momentum_starts_at_a_weights_first_applied_gradient(words, val_loss, fused, weight):
    done = weight("steps=4", "optimizer.momentum=0.5", f"optimizer.fused={fused}", *words.split())
    assert done.json()["val_loss"] == val_loss
    assert ("optimizer.fused=true has no effect" in done.err) == (fused == "true")
