"""Setting a program's rates changes nothing else: it ends with the weights that its own scheduler would give.

Each program takes `cosine` for that scheduler, which is written out here, and else has a decay of its own.
"""

import importlib.util
import json
import subprocess
import sys

import pytest
import torch

from tests.gloo import END_RANK

pytestmark = pytest.mark.slow

PEAK, STEPS, WARMUP = 0.125, 12, 3
# With peaks that are powers of two, no product is rounded in another order than lrexp's.
START = f"""
import math, sys, torch
from torch import nn
from torch.optim.lr_scheduler import ExponentialLR, LambdaLR
out, is_cosine = sys.argv[1], "cosine" in sys.argv
STEPS, PEAK = {STEPS}, {PEAK} if is_cosine else 2**-7

def cosine(step):
    if step < {WARMUP}:
        return 0.1 + 0.9 * step / {WARMUP}
    return (1 + math.cos(math.pi * ((step - {WARMUP}) / (STEPS - {WARMUP})))) / 2

def optimizers(model):
    biases, weights = ([p for p in model.parameters() if p.dim() == dims] for dims in (1, 2))
    optimizer = torch.optim.AdamW([{{"params": biases, "lr": PEAK / 4}}, {{"params": weights}}], lr=PEAK)
    return optimizer, LambdaLR(optimizer, cosine) if is_cosine else ExponentialLR(optimizer, 0.9)

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Tanh(), nn.Linear(8, 2))
x = torch.randn(48, 4)
y = (x[:, 0] > 0.5).long()
loss_of = torch.nn.functional.cross_entropy
"""
LOOP = """
optimizer, scheduler = optimizers(net)
for step in range(STEPS):
    optimizer.zero_grad()
    for rows in torch.randint(48, (2, 8)):
        loss_of(net(x[rows]), y[rows]).backward()
    optimizer.step(), scheduler.step()
torch.save(net.state_dict(), out + "/weights.pt")
"""
TRAINER = """
from transformers import Trainer, TrainingArguments
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = net
    def forward(self, x, labels):
        return {"loss": loss_of(self.net(x), labels)}
model = Model()
arguments = TrainingArguments(
    out, max_steps=STEPS, per_device_train_batch_size=4, gradient_accumulation_steps=2, use_cpu=True,
    report_to=[], save_strategy="no", disable_tqdm=True,
)
rows = [{"x": row, "labels": label} for row, label in zip(x, y)]
Trainer(model, arguments, train_dataset=rows, optimizers=optimizers(model)).train()
torch.save(model.state_dict(), out + "/weights.pt")
"""
LIGHTNING = """
import copy, lightning
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = net
    def training_step(self, batch):
        return loss_of(self.net(batch[0]), batch[1])
    def configure_optimizers(self):
        optimizer, scheduler = optimizers(self)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]
class Average(lightning.Callback):
    weights = copy.deepcopy(net.state_dict())
    def on_train_batch_end(self, *_):
        for name, weight in net.state_dict().items():
            self.weights[name].lerp_(weight, 0.2)
loader = DataLoader(TensorDataset(x, y), 8, sampler=WeightedRandomSampler(1 + 3.0 * y, 48))
keys = dict(accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False)
lightning.Trainer(max_steps=STEPS, callbacks=[Average()], gradient_clip_val=1, **keys).fit(Module(), loader)
torch.save(net.state_dict() | {f"average.{k}": v for k, v in Average.weights.items()}, out + "/weights.pt")
"""
RANKS = f"""
def train(rank):
    torch.distributed.init_process_group("gloo", init_method=f"file://{{out}}/store", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(net)
    optimizer, scheduler = optimizers(model)
    torch.manual_seed(rank)
    for step in range(STEPS):
        rows = torch.randint(48, (8,))
        optimizer.zero_grad(), loss_of(model(x[rows]), y[rows]).backward(), optimizer.step(), scheduler.step()
    torch.save(net.state_dict(), out + ("/weights.pt" if rank == 0 else "/weights-1.pt"))
    torch.distributed.destroy_process_group()
    {END_RANK}
if __name__ == "__main__":
    torch.multiprocessing.spawn(train, nprocs=2)
"""


@pytest.mark.parametrize(
    ("code", "library"),
    [(LOOP, "torch"), (TRAINER, "transformers"), (LIGHTNING, "lightning"), (RANKS, "torch")],
    ids=["loop", "trainer", "lightning", "two ranks"],
)
def test_a_driven_program_ends_with_the_weights_of_its_own_scheduler(
    run, no_plots, tmp_path, monkeypatch, code, library
):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"needs {library}")
    (tmp_path / "train.py").write_text(START + code)
    (own := tmp_path / "own").mkdir()
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    subprocess.run([sys.executable, "train.py", own, "cosine"], check=True)
    words = ["hydra.run.dir=driven", "schedule=cosine", f"schedule.warmup={WARMUP}", f"lr={PEAK}"]
    run(*words, "--", sys.executable, "train.py", "{dir}", as_typed=True)

    assert json.loads((tmp_path / "driven/result.json").read_text())["steps"] == STEPS
    assert (own / "weights.pt").is_file()
    for path in own.glob("weights*.pt"):
        expected = torch.load(path)
        torch.testing.assert_close(torch.load(tmp_path / "driven/out" / path.name), expected, rtol=0, atol=0)
        as_it_is = torch.load(tmp_path / "driven/current/out" / path.name)
        assert not any(torch.equal(as_it_is[name], expected[name]) for name in expected)


def test_an_optimizer_with_more_updates_follows_the_curve_at_its_own_pace(run, no_plots, tmp_path):
    code = """
import torch
main, other = (torch.zeros(size, dtype=torch.float64, requires_grad=True) for size in (2, 1))
main.grad, other.grad = -torch.ones_like(main), -torch.ones_like(other)
optimizer, critic = torch.optim.SGD([main], 0.5), torch.optim.SGD([other], 0.25)
for step in range(4):
    critic.step(), critic.step(), optimizer.step()
print("sums", main[0].item(), other.item())
"""
    (tmp_path / "train.py").write_text(code)
    words = ["schedule=linear", "schedule.warmup=0", "lr=1", "--", sys.executable, "train.py"]
    # 1 + 0.75 + 0.5 + 0.25, and twice each at half the rate
    assert "sums 2.5 2.5" in run(*words, as_typed=True).out
