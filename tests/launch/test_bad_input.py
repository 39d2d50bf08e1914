import os

import pytest

CUSTOM = "schedule=custom +schedule.scheduler={_target_:torch.optim.lr_scheduler."


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("schedule=cosin", "schedule=cosin is an unknown option. Did you mean cosine?"),
        ("experiment=shape", "Did you mean shapes?"),
        ("baselines=[maxtxt]", "Did you mean maxtext?"),
        ("schedule.warmpu=3", "schedule.warmpu=3 sets an unknown key. Did you mean schedule.warmup?"),
        ("+schedule.warmpu=3", "schedule.warmpu=3 sets an unknown key. Did you mean schedule.warmup?"),
        ("+optimizer.weight_decy=3", "Did you mean optimizer.weight_decay?"),
        ("+task.width=3", "task.width=3 sets an unknown key"),
        ("+warmup=3", "Did you mean schedule.warmup?"),
        ("optimizer.lr=1", "The peak is the key lr"),
        ("optimizer.betas=[[1],[2]]", "optimizer.betas"),
        ("schedule=null", "schedule=null is no option"),
        ("task=3", "task=3 is no option"),
        ("-m seed=0,1 hydra.sweep.subdir=x", "gives two jobs the same folder"),
        ("epoch=3", "Did you mean epochs?"),
        ("+epoch=3", "Did you mean epochs?"),
        ("warmup=3", "Did you mean schedule.warmup?"),
        ("schedule=constant schedule.decay=3", "This schedule has no decay"),
        ("schedule.warmup=soon", "schedule.warmup=soon is not a duration"),
        ("schedule.warmup=1.0", "Write 1 or 100%"),
        ("schedule.warmup=800", "schedule.warmup=800 is longer than the run (660 steps)"),
        ("schedule=wsd schedule.warmup=50% schedule.decay=60%", "overlap"),
        ("schedule=wsd schedule.shape=sqr", "Did you mean sqrt?"),
        ("schedule.on_resize=smoth", "Did you mean smooth?"),
        ("schedule.min_lr=1e-5 schedule.min_lr_ratio=0.1", "are two floors"),
        ("schedule.min_lr=1", "schedule.min_lr=1.0 is above the peak"),
        ("schedule.min_lr_ratio=2", "puts the floor above the peak"),
        ("schedule.total_steps=5", "is not the run's (660)"),
        ("lr=nan", "lr=nan is not a finite number"),
        ("lr=1e39 optimizer=sgd", "lr=1e+39 does not fit into float32"),
        ("schedule=rangetest schedule.end_lr=1e308", "schedule.end_lr=1e+308 does not fit into float32"),
        (
            "task=text task.width=100000",
            "task.width=100000 and task.depth=2 and task.context=32 need at least",
        ),
        ("task=text task.context=500000 task.heads=64", "GiB of memory"),
        ("task=text task.depth=100000000", "task.depth=100000000 is over the limit"),
        ("lr=fast", "lr=fast has the wrong type"),
        ("lr=1,2", "--multirun"),
        ("lr", "Cannot parse the override lr"),
        ("steps=0", "steps=0 is out of range"),
        ("steps=1e12", "over the limit of 10,000,000 steps"),
        ("epochs=1e6", "the limit is 10,000,000"),
        ("batch_size=2000", "batch_size=2000 is larger than the training data (1437 rows)"),
        ("accumulate=23", "batch_size=64 and accumulate=23 take more rows"),
        ("accumulate=0", "accumulate=0 is out of range"),
        ("precision=fp8", "Choose from: bf16, fp16, fp32"),
        ("clip_norm=0", "clip_norm=0.0 is not a finite number above 0"),
        ("device=cuda:99", "device=cuda:99 is not available here"),
        ("device=gpu", "device=gpu is not available here"),
        ("steps_per_epoch=5", "is for a dry run"),
        ("checkpoint_every=0", "checkpoint_every=0 is no time at all"),
        ("stop_after=700", "stop_after=700 is longer than the run"),
        ("eval_every=often", "eval_every=often is not a duration"),
        ("metric=val_los", "metric_mode=min"),
        ("metric=val_f1 metric_mode=max", "metric=val_f1 is not measured by this task"),
        ("optimizer.betas=[2,0.9]", "optimizer.betas"),
        ("optimizer=sgd optimizer.nesterov=true optimizer.momentum=0", "Nesterov"),
        ("schedule=custom", "names nothing to wrap"),
        (CUSTOM + "ReduceLROnPlateau}", "no step() that works without arguments"),
        (CUSTOM + "StepLR,step_siz:3}", "Did you mean schedule.scheduler.step_size?"),
        (CUSTOM + "Nothing}", "cannot be loaded"),
        ("task=text task.path=nowhere.txt", "task.path=nowhere.txt cannot be read"),
        ("task=text task.heads=5", "task.width=64 and task.heads=5 do not fit"),
        ("-m schedule=cosine,rangetest schedule.warmup=3", "This schedule has no warmup"),
        ("-m lr=1e-3,fast", "lr=fast has the wrong type"),
        ("-m resume=a,b", "resume cannot be swept"),
    ],
)
def test_bad_input_stops_before_training(words, message, run, tmp_path):
    refused = run(*words.split(), status=2)
    assert message in refused.err
    assert "Traceback" not in refused.err
    assert not list(tmp_path.rglob("trace.csv"))


@pytest.mark.parametrize("name", ["file", "file/run", "x" * 300])
@pytest.mark.parametrize(
    "words", ["hydra.run.dir={}", "-m hydra.sweep.dir={}", "-m hydra.sweep.subdir=../{}"]
)
@pytest.mark.filterwarnings("error")
def test_a_folder_that_cannot_be_made_gets_one_line(words, name, run, tmp_path):
    (tmp_path / "file").touch()
    (line,) = run(*words.format(name).split(), status=1).err.splitlines()
    assert line.startswith(f"error: Cannot write {tmp_path / name}: ")


@pytest.mark.parametrize("words", ["optimizer=sgd optimizer.weight_decay=1e38", "optimizer.fused=false"])
def test_a_step_size_beyond_float32_is_divergence(words, run, no_plots):
    done = run(*words.split(), "lr=3e38", "schedule.warmup=0", "steps=5", "baselines=[]")
    assert (done.json()["status"], done.err) == ("diverged", "")


@pytest.mark.parametrize("words", ["seed=0", "dry_run=true", "-m seed=0,1"])
def test_a_scheduler_that_raises_is_named(words, run, no_plots):
    too_short = (CUSTOM + "OneCycleLR,max_lr:0.1,total_steps:5}").split()
    failed = run(*words.split(), *too_short, "steps=9", "baselines=[]", status=1)
    assert "The scheduler OneCycleLR raised ValueError: Tried to step" in failed.err
    assert "Traceback" not in failed.err


def test_a_model_that_does_not_fit_gets_a_message(run, mine):
    failed = run(*mine(width=10**15), status=1)
    assert failed.err.startswith("error: Out of memory")
    assert "Traceback" not in failed.err


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", [["seed=0"], pytest.param(["-m", "seed=0,1", "hydra.sweep.dir=out"], marks=pytest.mark.slow)]
)
def test_a_closed_pipe_costs_no_file(words, python, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    both = {"stderr": writer} if "-m" in words else {}
    process = python("-u", "-m", "lrexp.run", *words, "steps=5", "hydra.run.dir=out", stdout=writer, **both)
    os.close(writer)
    assert (process.communicate()[1] or "", process.returncode) == ("", 0)
    assert (tmp_path / "out/report.html").is_file()
