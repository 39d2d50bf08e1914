"""`lrexp report` on the logs of runs that lrexp did not train."""

import csv
import json
import math
import shutil
import signal
from argparse import Namespace
from pathlib import Path

import pytest
import torch

from lrexp.__main__ import main

OWN_RUN = Path(__file__).parents[1] / "fixtures/format-1/runs/finished/0"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rate(shape, step, peak, warmup=10, total=100):
    if step < warmup:
        return peak * step / warmup
    done = (step - warmup) / (total - warmup)
    return peak * {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1}[shape]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def table(path, score, shape="cosine", peak=0.01, steps=range(100), name="val_loss", digits=17, **curve):
    """A CSV log whose column `name` falls to `score`."""
    rows = (
        f"{step},{rate(shape, step, peak, **curve):.{digits}g},{score + (steps[-1] - step) / 100}\n"
        for step in steps
    )
    write(path, f"step,lr,{name}\n{''.join(rows)}")


def state(folder, score, done=100, peak=0.01, more=lambda step: {}):
    """A Hugging Face checkpoint, from a run of 100 steps that has an `eval_loss` if `score` is given."""
    rows = [
        {"step": n, "learning_rate": rate("cosine", n - 1, peak), "loss": (score or 0) + 200 / n, **more(n)}
        for n in range(2, done + 1, 2)
    ]
    rows += [{"step": done, "eval_loss": score}] * (score is not None)
    fields = {"global_step": done, "max_steps": 100, "log_history": rows}
    write(f"{folder}/checkpoint-{done}/trainer_state.json", json.dumps(fields))


def report(*words):
    """The verdict, with the ids of its warnings, and the summary's rows by job."""
    assert main(["report", *map(str, words), "--out", "out"]) == 0
    verdict = json.loads(Path("out/verdict.json").read_text())
    with Path("out/summary.csv").open() as file:
        rows = {row["job"]: row for row in csv.DictReader(file)}
    return verdict | {"warnings": {each["id"]: each["message"] for each in verdict["warnings"]}}, rows


def column(rows, name):
    return {job: row[name] for job, row in rows.items()}


@pytest.mark.usefixtures("no_plots")
class TestSettings:
    def test_runs_with_the_same_rates_are_seeds_of_one_setting(self):
        for shape, scores in {"cosine": (1.0, 1.02, 1.01), "linear": (2.0, 2.03, 2.01)}.items():
            for seed, score in enumerate(scores):
                table(f"runs/{shape}{seed}/metrics.csv", score, shape)
        for paths in (["runs"], Path("runs").iterdir()):
            verdict, rows = report(*paths)
            assert verdict["best"] == {"schedule": "cosine", "lr": 0.01}
            assert (verdict["seeds"], verdict["tied"], verdict["warnings"]) == (3, [], {})
            assert rows["runs/linear1"]["val_loss"] == "2.03"

    def test_rounding_and_the_logged_steps_do_not_part_seeds(self):
        table("a.csv", 1.0, peak=0.0123456)
        table("b.csv", 1.1, peak=0.0123456, digits=3)
        table("c.csv", 1.2, peak=0.0123456, steps=range(3, 100, 4))
        table("d.csv", 1.3, peak=0.0123456, steps=range(0, 100, 4))
        for logs in ("abcd", "cd"):
            verdict, _ = report(*(f"{name}.csv" for name in logs))
            assert verdict["best"] == {"schedule": "cosine", "lr": 0.0123456}
            assert verdict["seeds"] == len(logs)
            assert not verdict["warnings"]

    @pytest.mark.parametrize(
        ("other", "key", "value"),
        [
            ({"warmup": 12}, "warmup", 12),
            ({"warmup": 14, "steps": range(3, 100, 4)}, "warmup", 14),
            ({"total": 200, "steps": range(200)}, "length", 200),
        ],
    )
    def test_what_else_differs_in_the_rates_becomes_a_key(self, other, key, value):
        table("a.csv", 2.0, steps=range(0, 100, 2))
        table("b.csv", 1.0, **other)
        verdict, _ = report("a.csv", "b.csv")
        assert verdict["best"] == {"schedule": "cosine", "lr": 0.01, key: value}
        assert ("unequal-budget" in verdict["warnings"]) == (key == "length")

    def test_logs_with_too_few_rows_for_a_fit_are_grouped_by_their_rates(self):
        for shape, score in (("cosine", 1.0), ("cosine", 1.1), ("linear", 2.0), ("linear", 2.1)):
            table(f"{score}.csv", score, shape, steps=range(49, 200, 50), total=200)
        verdict, rows = report(*Path().glob("*.csv"))
        assert (verdict["seeds"], verdict["unranked"]) == (2, [])
        assert rows["1.0.csv"]["lr"] == rows["1.1.csv"]["lr"] == str(verdict["best"]["lr"])

    def test_short_numbers_are_not_taken_for_rounded_ones(self):
        for peak in (0.001, 0.002):
            table(f"{peak}.csv", peak, "constant", peak, digits=1, warmup=0)
        verdict, _ = report("0.001.csv", "0.002.csv")
        assert (verdict["best"], verdict["seeds"]) == ({"schedule": "constant", "lr": 0.001}, 1)

    @pytest.mark.parametrize("skipped", [(0, 1, 2), (0, 1, 700), (700,)])
    def test_updates_that_fp16_skips_do_not_part_seeds(self, skipped):
        for name, skips in (("a.csv", ()), ("b.csv", skipped)):
            rates = {
                n: rate("cosine", n - sum(x < n for x in skips), 0.01, 100, 2000) for n in range(0, 2000, 10)
            }
            rows = (f"{step},{lr},{len(skips) + 1}\n" for step, lr in rates.items())
            write(name, f"step,lr,loss\n{''.join(rows)}")
        assert report("a.csv", "b.csv")[0]["seeds"] == 2

    def test_a_run_with_a_fault_is_no_seed_of_the_healthy_ones(self):
        state("healthy", 2.0)
        state("faulty", 1.0, more=lambda n: {"learning_rate": rate("cosine", n - 61, 0.01)} if n > 60 else {})
        verdict, rows = report("healthy", "faulty")
        assert verdict["best"] == {"schedule": "cosine", "lr": 0.01, "faults": "warmup-replay"}
        assert column(rows, "findings") == {"healthy": "", "faulty": "warmup-replay at step 61"}
        assert "In faulty: warmup-replay" in verdict["warnings"]["job-warning"]

    def test_copies_and_checkpoints_of_one_run_are_one_seed(self):
        state("run", 1.0)
        shutil.copytree("run", "copy")
        state("run", 1.0, done=40)
        verdict, rows = report("run/checkpoint-40", "run/checkpoint-100", "copy")
        assert (verdict["seeds"], len(rows)) == (1, 3)
        assert "single-seed" in verdict["warnings"]

    def test_a_hydra_multirun_has_its_overrides_for_settings(self):
        jobs = [(lr, width, seed) for lr in ("1e-2", "1") for width in (8, 16) for seed in (0, 1)]
        for number, (lr, width, seed) in enumerate(jobs):
            overrides = (
                f"- model.optimizer.lr={lr}\n- +model.width={width}\n- trainer.seed={seed}\n- logger=csv"
            )
            write(f"m/{number}/.hydra/overrides.yaml", overrides)
            if number != 5:
                score = float(lr) + 1 / width + seed / 1000
                table(f"m/{number}/csv/version_0/metrics.csv", score, peak=float(lr), name="val/loss")
        write("m/multirun.yaml", "hydra: {}")
        for paths in (["m"], Path("m").iterdir()):
            verdict, rows = report(*paths)
            assert verdict["best"] == {"model.optimizer.lr": 0.01, "model.width": 16}
            assert (verdict["metric"], verdict["seeds"], len(rows)) == ("val/loss", 2, 8)
            assert verdict["unranked"] == [
                {"setting": {"model.optimizer.lr": 1, "model.width": 8}, "reason": "1 failed"}
            ]
            assert "Sweep model.optimizer.lr=0.001,0.003 next" in verdict["warnings"]["grid-edge"]

    def test_hydra_jobs_with_the_same_overrides_are_told_apart_by_their_rates(self):
        for name, peak in (("a", 0.1), ("b", 0.01)):
            write(f"{name}/.hydra/overrides.yaml", "[]")
            table(f"{name}/metrics.csv", peak, peak=peak)
        assert report("a", "b")[0]["best"] == {"schedule": "cosine", "lr": 0.01}

    def test_our_own_runs_are_ranked_with_others_but_are_not_their_seeds(self):
        shutil.copytree(OWN_RUN, "runs/ours")
        state("runs/theirs", 1e-6)
        verdict, rows = report("runs")
        assert (verdict["metric"], verdict["best"]["trained_by"]) == ("val_loss", "other")
        assert (
            float(rows["runs/ours"]["val_loss"])
            == json.loads((OWN_RUN / "result.json").read_text())["val_loss"]
        )
        assert "different-tasks" in verdict["warnings"]


@pytest.mark.usefixtures("no_plots")
class TestOutcomes:
    def test_a_run_that_stopped_early_is_ranked_only_on_request(self):
        state("whole", 2.0)
        state("nearly", 2.1, done=96)
        state("half", 1.0, done=50, peak=0.1)
        verdict, rows = report("whole", "nearly", "half")
        assert column(rows, "status") == {"whole": "done", "nearly": "done", "half": "stopped"}
        assert (verdict["best"]["lr"], verdict["seeds"]) == (0.01, 2)
        assert "--rank-stopped" in verdict["warnings"]["incomplete"]
        verdict, _ = report("whole", "half", "--rank-stopped")
        assert verdict["best"]["lr"] == 0.1 and "unequal-budget" in verdict["warnings"]

    @pytest.mark.parametrize("shape", ["cosine", "linear"])
    @pytest.mark.parametrize(("end", "peak"), [(60, 0.01), (60, 0.1), (8, 0.1)])
    def test_a_log_without_a_length_shows_that_it_was_cut_off(self, shape, end, peak):
        table("whole.csv", 2.0, shape)
        table("cut.csv", 1.0, shape, peak, range(end))
        assert column(report("whole.csv", "cut.csv")[1], "status") == {
            "whole.csv": "done",
            "cut.csv": "stopped",
        }

    def test_a_crash_in_a_shared_warmup_counts_against_neither_schedule(self):
        table("cosine.csv", 1.0)
        table("linear.csv", 2.0, "linear")
        table("crash.csv", 3.0, steps=range(8))
        verdict, _ = report(*Path().glob("*.csv"))
        assert [each["setting"]["schedule"] for each in verdict["unranked"]] == ["unknown"]

    def test_constant_rates_of_two_lengths_are_two_settings(self):
        table("short.csv", 1.0, "constant", steps=range(50))
        table("long.csv", 2.0, "constant")
        assert report("short.csv", "long.csv")[0]["best"] == {
            "schedule": "constant",
            "lr": 0.01,
            "length": 50,
        }

    @pytest.mark.parametrize(
        ("late", "status"),
        [
            ({"loss": math.nan}, "diverged"),
            ({"loss": 0.0, "grad_norm": math.nan}, "diverged"),
            ({"loss": 0.0}, "diverged"),
            ({"loss": 0.0, "grad_norm": 1e-4}, "done"),
        ],
    )
    def test_a_loss_that_is_not_finite_does_not_win_as_zero(self, late, status):
        state("fine", None)
        state("late", None, peak=1.0, more=lambda step: late if step > 50 else {})
        verdict, rows = report("fine", "late")
        assert rows["late"]["status"] == status
        assert verdict["best"]["lr"] == (1.0 if status == "done" else 0.01)
        assert verdict["metric"] == "train_loss" and "no-validation" in verdict["warnings"]
        assert float(rows["fine"]["train_loss"]) == pytest.approx((200 / 96 + 200 / 98 + 2) / 3)

    def test_a_validation_loss_that_overflows_is_no_divergence(self):
        write(
            "a.csv",
            "epoch,lr,train/box_loss,val/box_loss,metrics/mAP50(B)\n0,0.1,2,nan,0.25\n1,0.1,1,nan,0.5\n",
        )
        verdict, rows = report("a.csv")
        assert (verdict["metric"], rows["a.csv"]["status"]) == ("metrics/mAP50(B)", "done")

    def test_what_is_no_log_is_a_row_that_says_so(self):
        table("runs/a.csv", 1.0)
        write("runs/README.md", "Notes")
        write("runs/ds.json", json.dumps({"scheduler": {"type": "WarmupLR", "params": {}}}))
        Path("runs/empty").mkdir()
        verdict, rows = report(*Path("runs").iterdir())
        assert (verdict["best"], verdict["unranked"]) == ({"schedule": "cosine", "lr": 0.01}, [])
        for name in ("runs/README.md", "runs/ds.json", "runs/empty"):
            assert rows[name]["status"] == "unreadable"
            assert name in rows[name]["error"] and name in verdict["warnings"]["unreadable"]

    def test_a_run_without_the_validation_metric_is_not_ranked(self):
        state("with", 5.0)
        state("without", None, peak=0.1)
        verdict, _ = report("with", "without")
        assert (verdict["metric"], verdict["unranked"][0]["reason"]) == ("eval_loss", "1 without a score")


@pytest.mark.usefixtures("no_plots")
class TestMetrics:
    @pytest.mark.parametrize(
        ("names", "metric", "winner"),
        [
            (("val/loss", "val/loss"), "val/loss", 0.01),
            (("val/loss", "eval_loss"), "val_loss", 0.01),
            (("valid_acc", "valid_acc"), "valid_acc", 0.1),
            (("eval_top1", "val/acc"), "val_accuracy", 0.1),
            (("metrics/mAP50-95(B)",) * 2, "metrics/mAP50-95(B)", 0.1),
            (("val/box_loss",) * 2, "val_loss", 0.01),
        ],
    )
    def test_the_default_is_a_validation_metric_that_all_have(self, names, metric, winner):
        table("a.csv", 0.001, name=names[0])
        table("b.csv", 0.002, name=names[1], peak=0.1)
        verdict, _ = report("a.csv", "b.csv")
        assert (verdict["metric"], verdict["best"]["lr"]) == (metric, winner)

    def test_printed_lines_are_ranked_too(self):
        for peak in (0.01, 0.1):
            lines = (f"step {n} | loss {peak:.4f} | lr {rate('cosine', n, peak):.4e}\n" for n in range(100))
            write(f"logs/{peak}.out", "".join(lines))
        verdict, rows = report("logs")
        assert verdict["best"] == {"schedule": "cosine", "lr": 0.01}
        assert float(rows["logs/0.1.out"]["train_loss"]) == pytest.approx(0.1)

    def test_any_column_ranks_once_its_direction_is_known(self, capsys):
        table("a.csv", 1.0, name="reward")
        table("b.csv", 2.0, name="reward", peak=0.1)
        for metric, advice in (("reward", "--metric-mode max"), ("rewad", "Did you mean reward?")):
            assert main(["report", "a.csv", "b.csv", "--metric", metric]) == 2
            assert advice in capsys.readouterr().err
        assert report("a.csv", "b.csv", "--metric", "reward", "--metric-mode", "max")[0]["best"]["lr"] == 0.1


@pytest.mark.usefixtures("no_plots")
def test_nothing_is_written_into_a_runs_folder(capsys):
    table("run/summary.csv", 1.0, name="eval_loss")
    table("unnamed/summary.csv", 1.0)
    before = Path("unnamed/summary.csv").read_text()
    assert main(["report", "run"]) == 0
    assert len(list(Path("outputs").rglob("verdict.json"))) == 1
    for out, message in (("run", "belongs to one of the runs"), ("unnamed", "would write over")):
        assert main(["report", "run", "--out", out]) == 2
        assert message in capsys.readouterr().err
        assert [(file.name, file.stat().st_size > 0) for file in Path(out).iterdir()] == [
            ("summary.csv", True)
        ]
    assert Path("unnamed/summary.csv").read_text() == before


@pytest.mark.usefixtures("no_plots")
def test_an_earlier_report_among_the_runs_is_no_run():
    table("a/metrics.csv", 1.0)
    report("a")
    assert list(report("a", "out")[1]) == list(report(".")[1]) == ["a"]


def test_the_page_has_each_runs_findings_and_keeps_text_as_text():
    state("<b>", 1.0, more=lambda n: {"learning_rate": rate("cosine", n - 61, 0.01)} if n > 60 else {})
    write("epochs.csv", "epoch,lr,val_loss\n" + "".join(f"{n},0.1,{9 - n}\n" for n in range(8)))
    write("=stray", "")
    _, rows = report("<b>", "epochs.csv", "=stray")
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "<b>" not in page and "&lt;b&gt;: 1 warning." in page and "'=stray" in rows
    assert "warmup-replay at step 61" in page and "=stray is left out" in page
    assert page.count("<figure>") == 2 and ">% of the run<" in page and "lrexp.run" not in page


@pytest.mark.slow
def test_the_runs_of_the_real_hugging_face_trainer(no_plots):
    import torch

    transformers = pytest.importorskip("transformers")
    data = [
        {"input_ids": (torch.arange(8) + n) % 16, "labels": (torch.arange(8) + n) % 16} for n in range(32)
    ]
    losses = {}
    for peak, seed in ((1e-4, 0), (1e-2, 0), (1e-2, 1), (1e12, 0)):
        transformers.set_seed(seed)
        config = transformers.GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1)
        arguments = transformers.TrainingArguments(
            f"runs/{peak}-{seed}", max_steps=30, learning_rate=peak, lr_scheduler_type="cosine",
            logging_steps=1, eval_strategy="steps", eval_steps=15, save_steps=15, seed=seed, use_cpu=True,
            warmup_steps=5, report_to="none", disable_tqdm=True, max_grad_norm=0,
        )  # fmt: skip
        model = transformers.GPT2LMHeadModel(config)
        trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data)
        trainer.train()
        losses[arguments.output_dir] = trainer.evaluate()["eval_loss"]
    verdict, rows = report(*losses)
    assert (verdict["best"], verdict["seeds"]) == ({"schedule": "cosine", "lr": 0.01}, 2)
    assert verdict["unranked"] == [{"setting": {"schedule": "cosine", "lr": 1e12}, "reason": "1 diverged"}]
    assert float(rows["runs/0.01-1"]["eval_loss"]) == pytest.approx(losses["runs/0.01-1"])


@pytest.mark.slow
def test_the_runs_of_the_real_lightning_with_two_loggers(no_plots):
    import torch

    lightning = pytest.importorskip("lightning.pytorch")

    class Model(lightning.LightningModule):
        def __init__(self, peak):
            super().__init__()
            self.layer, self.peak = torch.nn.Linear(4, 1), peak

        def training_step(self, batch):
            return (self.layer(batch)[:, 0] - batch.sum(1)).square().mean()

        def validation_step(self, batch):
            self.log("val/loss", self.training_step(batch), batch_size=8)

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), self.peak)
            scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 32)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    losses = {}
    for peak, seed in ((0.001, 0), (0.05, 0), (0.05, 1)):
        torch.manual_seed(seed)
        folder, data = f"runs/{peak}-{seed}", list(torch.randn(16, 8, 4))
        loggers = (
            lightning.loggers.CSVLogger(folder, "csv"),
            lightning.loggers.TensorBoardLogger(folder, "tb"),
        )
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=2, logger=loggers, log_every_n_steps=1, enable_checkpointing=False,
            callbacks=[lightning.callbacks.LearningRateMonitor("step")], enable_progress_bar=False,
        )  # fmt: skip
        trainer.fit(Model(peak), *(torch.utils.data.DataLoader(data, batch_size=None) for _ in range(2)))
        losses[folder] = float(trainer.callback_metrics["val/loss"])
    for paths in (["runs"], Path("runs").glob("*/tb")):
        verdict, rows = report(*paths)
        assert (verdict["best"], verdict["seeds"]) == ({"schedule": "cosine", "lr": 0.05}, 2)
        found = {job.removesuffix("/tb"): float(loss) for job, loss in column(rows, "val/loss").items()}
        assert found == pytest.approx(losses)


def rateless(path, score, epochs=10, name="val_loss"):
    rows = (f"{n},{2 * score + 9 - n},{score + (9 - n) / 10}\n" for n in range(epochs))
    write(path, f"epoch,loss,{name}\n{''.join(rows)}")


def incidental(name, seed):
    """What differs between true seeds, as trainers write it."""
    return {
        "seed": seed,
        "output_dir": f"/scratch/{name}",
        "logging_dir": f"runs/Mar0{seed + 1}_10-11-12_node{seed}",
        "run_name": name,
        "stamp": f"2026-03-0{seed + 1} 10:11:12",
        "label": f"baseline-seed{seed}",
        "local_rank": seed,
        "dump": f"/home/me/{name}/dump.bin",
        "transform": f"<Compose object at 0x7f00aa{seed}0>",
        "transformers_version": f"4.5{seed}.0",
    }


@pytest.mark.usefixtures("no_plots")
class TestWhatRunsState:
    @pytest.mark.parametrize(
        ("file", "key", "one", "other"),
        [
            ("config.json", "hidden_size", 256, 512),
            ("config.json", "_name_or_path", "hub/a", "hub/b"),
            ("hparams.yaml", "batch_size", 32, 64),
            ("args.yaml", "train_data_dir", "/data/2026-01-01", "/data/2026-02-02"),
            ("args.yaml", "activation", "relu", "gelu"),
            ("args.yaml", "lora_rank", 4, 8),
        ],
    )
    def test_it_makes_settings_but_names_dates_and_seeds_do_not(self, file, key, one, other):
        for name, value, score in (("a", one, 2.0), ("b", other, 1.0)):
            for seed in range(3):
                table(f"runs/{name}{seed}/metrics.csv", score + seed**2 / 90)
                write(
                    f"runs/{name}{seed}/{file}", json.dumps({key: value, **incidental(f"{name}{seed}", seed)})
                )
        verdict, _ = report("runs")
        assert (verdict["best"], verdict["seeds"]) == ({"schedule": "cosine", "lr": 0.01, key: other}, 3)
        assert not verdict["warnings"]

    @pytest.mark.parametrize(
        ("one", "other", "key"),
        [
            ("data_dir: /data/2026-01-01", "data_dir: /data/2026-02-02", "data_dir"),
            ("model: a\ndataset_name: imdb", "model: b\ndataset_name: sst2", "dataset_name"),
            ("data: {_target_: src.Mnist}", "data: {_target_: src.Cifar}", "data._target_"),
            ("data: a\nvalidation_file: a.csv", "data: b\nvalidation_file: b.csv", "validation_file"),
            ("data: a\nval_data: v.csv", "data: b\nval_data: v.csv", None),
            ("data: {batch_size: 8, root: ./a/}", "data: {batch_size: 16, root: a}", None),
        ],
    )
    def test_scores_on_different_data_have_no_winner(self, one, other, key):
        for name, text, score in (("a", one, 2.0), ("b", other, 1.0)):
            table(f"runs/{name}/metrics.csv", score)
            write(f"runs/{name}/args.yaml", text)
        verdict, _ = report("runs")
        assert (verdict["best"] is None) == (key is not None)
        assert key is None or f"different data, in {key}," in verdict["warnings"]["different-tasks"]

    def test_pickled_training_arguments_make_settings_and_are_not_run(self):
        class Trap:
            def __reduce__(self):
                return Path.touch, (Path("ran"),)

        for decay, score in ((0.0, 2.0), (0.1, 1.0)):
            for seed in range(2):
                state(folder := f"runs/{decay}-{seed}", score + seed**2 / 90 * score**2)
                saved = {"weight_decay": decay, "seed": seed, "output_dir": folder, "run_name": folder}
                saved |= {"optim": signal.SIGINT, "hook": Trap(), "hub_token": folder, "ids": (1, [2], {})}
                torch.save(Namespace(**saved), f"{folder}/checkpoint-100/training_args.bin")
        verdict, _ = report("runs")
        assert verdict["best"] == {"schedule": "cosine", "lr": 0.01, "weight_decay": 0.1}
        assert verdict["seeds"] == 2 and not Path("ran").exists()

    def test_a_model_is_named_even_where_the_rates_part_the_runs(self):
        for model, peak in (("small", 0.1), ("large", 0.01)):
            table(f"{model}/metrics.csv", peak, peak=peak)
            write(f"{model}/args.yaml", f"lr: {peak}\nwidth: {len(model) + peak}\nmodel: {model}")
        assert report("small", "large")[0]["best"] == {"schedule": "cosine", "lr": 0.01, "model": "large"}

    def test_runs_without_rates_are_ranked_by_their_arguments(self):
        for peak, score in (("1e-3", 2.0), ("0.01", 1.0), ("0.1", 3.0)):
            for seed in range(3):
                rateless(
                    f"runs/{peak}-{seed}/history.csv", score + seed**2 / 90, 4 if score + seed == 5 else 10
                )
                write(f"runs/{peak}-{seed}/args.yaml", f"learning_rate: {peak}\nseed: {seed}")
        verdict, rows = report("runs")
        assert (verdict["best"], verdict["seeds"], verdict["tied"]) == ({"learning_rate": 0.01}, 3, [])
        assert rows["runs/0.1-2"]["status"] == "stopped"

    def test_runs_that_show_neither_rates_nor_arguments_are_never_seeds(self):
        rateless("a.csv", 2.0)
        rateless("b.csv", 1.0)
        verdict, _ = report("a.csv", "b.csv")
        assert (verdict["best"], verdict["seeds"]) == ({"run": "b.csv"}, 1)


@pytest.mark.parametrize("metric", [[], ["--metric", "val_accuracy"]])
def test_an_accuracy_in_percent_is_so_in_every_run(metric, capsys):
    for peak, top in ((0.01, 76.0), (1.0, 0.9)):
        write(f"{peak}.csv", "epoch,lr,val_acc1\n" + "".join(f"{n},{peak},{top * n / 4}\n" for n in range(5)))
    verdict, rows = report("0.01.csv", "1.0.csv", *metric)
    assert verdict["best"]["lr"] == 0.01 and "90.0%" not in capsys.readouterr().out
    assert float(rows["1.0.csv"]["val_accuracy"]) == pytest.approx(0.009)


def test_logs_in_which_nothing_was_learnt_have_no_winner_but_a_page():
    for name, loss in (("a", 2.302), ("b", 2.304)):
        write(f"{name}.csv", "epoch,loss,val_loss\n" + "".join(f"{n},{loss},{loss}\n" for n in range(5)))
    verdict, _ = report("a.csv", "b.csv")
    assert verdict["best"] is None and "no-learning" in verdict["warnings"]
    assert "Validation loss" in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("with_rates", ["none", "some", "all"])
def test_a_trackers_parameters_are_settings(with_rates):
    for loss, score in (("focal", 1.0), ("ce", 2.0)):
        for repeat in range(3):
            run = f"mlruns/1/{loss}{repeat}"
            columns = {"loss": [9 - n for n in range(8)], "val_loss": [9, score + repeat**2 / 90]}
            if with_rates == "all" or (with_rates, loss) == ("some", "ce"):
                columns["lr"] = [0.01] * 8
            for name, column in columns.items():
                write(
                    f"{run}/metrics/{name}",
                    "".join(f"170000000000{n} {x} {n}\n" for n, x in enumerate(column)),
                )
            write(f"{run}/params/loss", loss)
            write(f"{run}/params/output_dir", f"out/{loss}{repeat}")
    verdict, _ = report("mlruns")
    assert (verdict["best"]["loss"], verdict["seeds"], verdict["tied"]) == ("focal", 3, [])


def test_a_column_that_is_named_must_be_there(capsys):
    rateless("a.csv", 1.0)
    assert main(["report", "a.csv", "--column", "pace"]) == 2
    assert "pace" in capsys.readouterr().err


@pytest.mark.usefixtures("no_plots")
def test_the_batch_size_in_a_trainers_state_makes_a_setting():
    for name, size, score in (("a", 8, 2.0), ("b", 8, 2.1), ("c", 32, 1.0)):
        state(name, score)
        path = Path(f"{name}/checkpoint-100/trainer_state.json")
        more = {"train_batch_size": size, "total_flos": score, "best_metric": score}
        path.write_text(json.dumps(json.loads(path.read_text()) | more))
    verdict, rows = report("a", "b", "c")
    assert verdict["best"] == {"schedule": "cosine", "lr": 0.01, "train_batch_size": 32}
    assert rows["a"]["train_batch_size"] == rows["b"]["train_batch_size"] == "8"
