import pytest

from lrexp.readers.sources import load

ROWS = "".join(f"step {step} loss 2.1234 lr {step}e-4\n" for step in range(1, 9))


@pytest.mark.parametrize(
    ("header", "arguments"),
    [
        (
            "Namespace(batch_size=32, device=device(type='cuda'), model='vit b', steps=[3, 6], x=<A at 0x1>)",
            {"batch_size": "32", "type": "cuda", "model": "vit b", "steps": "[3, 6]", "x": "<A at 0x1>"},
        ),
        ("run: train.py --epochs 2 --amp --sched=cosine", {"epochs": "2", "amp": "True", "sched": "cosine"}),
        ("2024-01-02 10:11:12,345 - main - INFO - batch_size: 32", {"batch_size": "32"}),
        ("[INFO|trainer.py:17] 2024-01-02 10:11:12,345 >>   Num Epochs = 3", {"Num_Epochs": "3"}),
        ("  train_iters ........... 500", {"train_iters": "500"}),
        ("SOLVER:\n  MAX_ITER: 300\nVERSION: 2", {"SOLVER.MAX_ITER": "300", "VERSION": "2"}),
        ("args: {'model': 'gpt', 'depth': 4}", {"args.model": "gpt", "args.depth": "4"}),
        ("train_cfg = dict(max_epochs=12, by='e')", {"train_cfg.max_epochs": "12", "train_cfg.by": "e"}),
        ("depth: 4\ndepth: 8\nhub_token: abc\nLoading the data from: disk, once more", {"depth": "4 | 8"}),
    ],
)
def test_printed_arguments(header, arguments, saved):
    assert load(saved(f"{header}\n{ROWS}accuracy: 0.9\n")).stated.arguments == arguments


def test_the_log_wins_over_the_files_beside_it(saved):
    saved('{"model": {"depth": 4, "sizes": [1, 2]}, "epochs": 1, "seed": 1}', "config.json")
    saved("epochs: 2\nseed: 2\nfn: !!python/object/apply:os.getcwd []\n", "hparams.yaml")
    assert load(saved(f"seed: 3\n{ROWS}")).stated.arguments == {
        "model.depth": "4",
        "model.sizes": "[1, 2]",
        "epochs": "2",
        "seed": "3",
        "fn": "[]",
    }


def test_a_damaged_file_beside_the_log_gets_a_note(saved):
    saved('{"depth": ', "config.json")
    assert "config.json beside it cannot be read" in " ".join(load(saved(ROWS)).notes)


@pytest.mark.parametrize(("rows", "left"), [(10, 0), (6, 4)])
def test_an_eta_tells_how_many_rows_are_left(rows, left, saved):
    text = "".join(f"eta: 0:{9 - row:02}:00 iter: {row} lr: 0.{row + 1}\n" for row in range(rows))
    assert load(saved(text)).stated.rows_left == left


@pytest.mark.parametrize("epochs", [1, 3])
def test_an_epochs_eta_is_not_the_runs(epochs, saved):
    lines = (
        f"Epoch: [{e}] [{i}/5] eta: 0:00:0{4 - i} lr: 0.{e}{i}\n" for e in range(epochs) for i in range(5)
    )
    assert load(saved("".join(lines))).stated.rows_left is None
