"""`python -m lrexp check` and `diff`, as a user types them."""

import json
import shutil
from pathlib import Path

import pytest

from lrexp.__main__ import main

RECORDED = Path(__file__).parent / "recorded"
HEALTHY, FAULTY = RECORDED / "hf_warmup_cosine.json", RECORDED / "lightning_cosine_rebound.csv"
MAXTEXT = "learning_rate: 1\nsteps: 10\nwarmup_steps_fraction: 0.3\n"


@pytest.fixture
def lrexp(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*words, status=0):
        capfd.readouterr()
        assert main([str(word) for word in words]) == status
        return capfd.readouterr()

    return call


def write(name, rates, steps=None, header="step,lr"):
    Path(name).write_text(
        f"{header}\n" + "".join(f"{s},{r}\n" for s, r in zip(steps or range(99), rates, strict=False))
    )
    return name


def test_check_prints_the_fields_of_the_contract(lrexp):
    answer = json.loads(lrexp("check", HEALTHY, "--json").out)
    assert answer["findings"][0].pop("message")
    assert answer == {
        "format": 1,
        "source": "huggingface",
        "points": 150,
        "fit": {"shape": "cosine", "peak": 5e-5, "warmup": 15, "total": 150, "floor": 0.0},
        "findings": [{"rule": "zero-start", "severity": "note", "step": 0}],
    }


def test_check_gives_the_fit_in_words_and_as_overrides(lrexp):
    out = lrexp("check", HEALTHY).out
    assert "cosine, peak 5e-05, warm-up 15 steps, length 150 steps, floor 0." in out
    assert "lrexp.run schedule=cosine lr=5e-05 steps=150 schedule.warmup=15 schedule.start_factor=0\n" in out


def test_a_fault_has_its_step_its_cause_and_its_fix(lrexp):
    out = lrexp("check", FAULTY, status=1).out
    assert "warning: rebound at step 121" in out and "T_max" in out and "Give it the run's length" in out


def test_expect_is_a_gate(lrexp):
    lrexp("check", HEALTHY, "--expect", "cosine")
    assert "error: wrong-shape" in lrexp("check", HEALTHY, "--expect", "linear", status=1).out


def test_the_legacy_runs_of_the_main_job(lrexp, run):
    dry = "dry_run=true", "baselines=[]"
    maxtext = run("schedule=maxtext_duplicate_peak", "lr=1", "steps=10", "schedule.warmup=3", *dry).path
    assert "duplicate-peak at step 2" in lrexp("check", maxtext, status=1).out
    planner = run("schedule=planner_legacy", *dry).path
    assert "the shape step" in lrexp("check", planner, "--expect", "cosine", status=1).out


def test_column_picks_another_group(lrexp):
    out = lrexp("check", RECORDED / "lightning_two_groups.csv", "--column", "lr-AdamW/pg2", "--json").out
    assert json.loads(out)["fit"]["peak"] == 5e-5


def test_a_config_is_checked_with_what_is_supplied(lrexp):
    Path("c.yml").write_text(MAXTEXT)
    out = lrexp("check", "c.yml", "--steps", "1e2", "--set", "revision=duplicate_peak", status=1).out
    assert "duplicate-peak at step 29" in out


def test_an_option_that_has_no_effect_is_named(lrexp):
    err = lrexp("check", HEALTHY, "--steps", "5", "--set", "lr=1", "--set", "steps_per_epoch=2").err
    assert [line.split(" has no effect")[0] for line in err.splitlines()] == [
        "warning: --steps",
        "warning: --set lr",
        "warning: --set steps_per_epoch",
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["check", "missing.csv"], "Cannot read missing.csv: No such file"),
        (["check", FAULTY, "--column", "rate"], "no column 'rate'. Its columns are 'epoch', 'lr-AdamW'"),
        (["check", HEALTHY, "--report", "x" * 250], "File name too long"),
        (["check", HEALTHY, "--steps", "0"], "--steps=0 is out of range"),
        (["check", HEALTHY, "--set", "lr"], "--set lr is not a setting"),
        (["diff", HEALTHY, FAULTY, "--column", "rate"], "no column 'rate'"),
    ],
)
def test_bad_input_has_status_2(words, cause, lrexp):
    out, err = lrexp(*words, status=2)
    assert (out, cause in err) == ("", True)


def test_a_logs_text_cannot_steer_the_terminal(lrexp):
    out = lrexp(
        "check", write("a.csv", ["1,1"] * 2, header="step,lr-A/\x1b]0;x\a,lr-A/b"), "--column", "lr-A/b"
    ).out
    out += lrexp("check", "a.csv").out
    assert r"\x1b]0;x\x07" in out and "\x1b" not in out


@pytest.mark.parametrize("target", ["log.csv", "./link.html", "."])
def test_a_report_never_replaces_a_log(target, lrexp):
    shutil.copy(FAULTY, "log.csv")
    Path("link.html").symlink_to("log.csv")
    assert "left alone" in lrexp("check", "log.csv", "--report", target, status=2).err
    assert Path("link.html").read_bytes() == FAULTY.read_bytes()


def test_a_report_replaces_an_earlier_one(lrexp):
    lrexp("check", HEALTHY, "--report", "new/page.html")
    assert json.loads(lrexp("check", FAULTY, "--report", "new/page.html", "--json", status=1).out)
    assert "rebound" in Path("new/page.html").read_text()


def test_diff_is_on_the_steps_that_both_have(lrexp):
    whole, part = write("a.csv", [1, 2, 4, 3, 2]), write("b.csv", [1, 2, 4])
    assert "match on the 3 steps" in lrexp("diff", whole, part, "--partial").out


def test_diff_prints_a_comparison(lrexp):
    answer = json.loads(lrexp("diff", write("a", [1, 2, 4]), write("b", [2, 4, 8]), "--json", status=1).out)
    assert answer == {
        "format": 1,
        "match": False,
        "first_difference": 0,
        "max_gap": 1.0,
        "lr_sum_ratio": 2.0,
        "causes": [{"id": "scaled", "message": "B is the same curve, times 2"}],
        "compared": {
            **(whole := {"points": 3, "first_step": 0, "last_step": 2, "groups": 1}),
            "a": whole,
            "b": whole,
        },
    }


@pytest.mark.parametrize("faulty", "AB")
def test_diff_says_which_has_the_fault(faulty, lrexp):
    paths = (
        write("fixed", [0, 1 / 3, 2 / 3, 1, 0.75, 0.5, 0.25]),
        write("early", [0, 0.5, 1, 1, 0.75, 0.5, 0.25]),
    )
    out = lrexp("diff", *paths[:: 1 if faulty == "B" else -1], status=1).out
    assert f"duplicate-peak: {faulty} reaches the peak a step early" in out and "this run" not in out


def test_diff_names_a_floor_between_logs_that_state_no_length(lrexp):
    first, second = ([low + (1 - low) * (1 - s / 20) for s in range(21)] for low in (0, 0.25))
    assert (
        "floor: B ends at 0.25 (not 0)" in lrexp("diff", write("a", first), write("b", second), status=1).out
    )


def test_a_deepspeed_log_matches_the_config_that_it_printed(lrexp):
    log = RECORDED / "deepspeed_warmup_cosine.log"
    config = json.JSONDecoder().raw_decode(log.read_text().partition("json = ")[2])[0]
    Path("ds.json").write_text(json.dumps(config))
    assert "match on the 150 steps" in lrexp("diff", "ds.json", log).out


def test_a_rounded_log_matches_at_its_own_precision(lrexp):
    rates = [1 / step for step in range(3, 20)]
    lrexp("diff", write("a", rates), write("b", [f"{rate:.2e}" for rate in rates]))


def test_a_gap_too_wide_for_a_float_is_null(lrexp):
    out, err = lrexp("diff", write("a", [1e-300, 1e-300]), write("b", [1e300, 1]), "--json", status=1)
    assert (json.loads(out, parse_constant=pytest.fail)["max_gap"], err) == (None, "")


def test_sources_without_a_shared_step_have_status_2(lrexp):
    err = lrexp("diff", write("a", [1, 1], [0, 10]), write("b", [1, 1], [5, 15]), status=2).err
    assert "no step in common" in err and "from step 5 to 15" in err


def test_epochs_are_compared_with_steps_once_their_length_is_known(lrexp):
    epochs, steps = write("a", [3, 2, 1], header="epoch,lr"), write("b", [3, 3, 2, 2, 1, 1])
    assert "Add --set steps_per_epoch=N" in lrexp("diff", epochs, steps, status=2).err
    lrexp("diff", epochs, steps, "--set", "steps_per_epoch=2")
    lrexp("diff", epochs, write("c", ["0,3", "0,3", "1,2", "1,2", "2,1", "2,1"], header="step,epoch,lr"))


def test_diff_takes_a_column_for_one_source_or_for_each(lrexp):
    runs = write("runs", ["1,1", "2,3"], header="Step,old - lr,new - lr")
    lrexp("diff", runs, write("plain", [1, 2]), "--column", "old - lr")
    lrexp("diff", runs, runs, "--column", "old - lr", "--column", "new - lr", status=1)


def test_neither_command_imports_torch(python, tmp_path):
    pytest.importorskip("tensorboard")
    (tmp_path / "c.yml").write_text(MAXTEXT)
    (tmp_path / "ds.json").write_text('{"type": "WarmupDecayLR", "params": {"total_num_steps": 10}}')
    commands = [
        ["check", str(RECORDED / "tensorboard_warmup_cosine"), "--report", "a.html"],
        ["diff", "c.yml", "ds.json"],
    ]
    code = "import sys; from lrexp.__main__ import main"
    code += f"; print([*map(main, {commands})], 'torch' in sys.modules)"
    assert python("-c", code).communicate()[0].endswith("[0, 1] False\n")


def test_the_module_runs_and_reads_a_pipe(python):
    process = python("-m", "lrexp", "check", "/dev/stdin", stdin=-1)
    assert "rebound" in process.communicate(FAULTY.read_text())[0]
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("expect", "rule"),
    [
        ("cosine,peak=5e-5,warmup=15,total=150", None),
        ("peak=5.2e-5", "wrong-peak"),
        ("cosine warmup=20", "wrong-warmup"),
        ("warmup=0", "wrong-warmup"),
        ("total=160", "wrong-total"),
    ],
)
def test_expect_takes_the_peak_the_warmup_and_the_length(expect, rule, lrexp):
    answer = json.loads(lrexp("check", HEALTHY, "--expect", expect, "--json", status=int(bool(rule))).out)
    assert [each["rule"] for each in answer["findings"] if each["severity"] == "error"] == [rule] * bool(rule)


@pytest.mark.parametrize("expect", ["cosin", "floor=0", "peak=high", "total=1.5", "cosine,linear"])
def test_an_expectation_that_cannot_be_checked_is_refused(expect, lrexp):
    assert "--expect" in lrexp("check", HEALTHY, "--expect", expect, status=2).err


def test_ignore_waives_only_its_rule(lrexp):
    assert "but what is ignored: rebound." in lrexp("check", FAULTY, "--ignore", "rebound").out
    answer = json.loads(lrexp("check", FAULTY, "--ignore", "rebound", "--json").out)
    assert [each["rule"] for each in answer["ignored"]] == ["rebound"]
    lrexp("check", FAULTY, "--ignore", "jump", status=1)


def test_four_rows_are_too_little_to_pass_or_to_fail(lrexp):
    log = write("metrics.csv", [0.93, 0.59, 0.18, 0.0001], [49, 99, 149, 199], header="step,lr-AdamW")
    out = lrexp("check", log).out
    assert out.endswith("Too little to judge.\n") and "Rows: 4 used, none left out." in out
    out, err = lrexp("check", log, "--expect", "linear", status=2)
    assert "wrong-shape" not in out and "too few points to confirm" in err


def test_a_log_that_is_still_warming_up_says_what_that_means_for_a_finished_run(lrexp):
    assert "If the run is over, it ended during its warm-up." in lrexp("check", write("a", range(1, 21))).out
    assert "If the run is over" not in lrexp("check", write("b", [*range(1, 21), 20, 20, 20])).out


def test_rates_that_are_all_rounded_to_zero_are_too_little_to_pass(lrexp):
    out, err = lrexp("check", write("a", ["0.0000"] * 50), status=2)
    assert out.endswith("Too little to judge.\n") and "Print more digits" in err
    assert "Print more digits" in lrexp("diff", write("b", [2e-5] * 50), "a", status=2).err


def test_diff_pairs_groups_by_name_or_else_by_peak(lrexp):
    low_first = [f"{rate / 10},{rate}" for rate in (1, 2, 4)]
    high_first = [f"{rate},{rate / 10}" for rate in (1, 2, 4)]
    named = write("named", low_first, header="step,lr-Adam/body,lr-Adam/head")
    lrexp("diff", named, write("reordered", high_first, header="step,lr-SGD/head,lr-SGD/body"))
    lrexp("diff", named, write("swapped", low_first, header="step,lr-Adam/head,lr-Adam/body"), status=1)
    numbered = write("numbered", high_first, header="step,lr,lr_1")
    assert "A's lr-Adam/body with B's lr_1" in lrexp("diff", named, numbered).out
    lrexp("diff", numbered, write("other", low_first, header="step,lr,lr_1"), status=1)
    lrexp("diff", "other", write("high", [1, 2, 4]))
    lrexp("diff", write("low", [0.1, 0.2, 0.4]), "other", status=1)
    # A loop that prints `param_groups[0]["lr"]`
    Path("printed").write_text("step 0 lr 0.100\nstep 1 lr 0.200\nstep 2 lr 0.400\n")
    lrexp("diff", "printed", "other")


def test_strict_takes_a_crash_or_a_missing_group_for_a_difference(lrexp):
    whole, crashed = write("a", [1, 2, 4, 3, 2]), write("b", [1, 2, 4])
    assert (
        "Compared: steps 0 to 2, which is 3 of A's 5 points and of B's 3."
        in lrexp("diff", whole, crashed, "--partial").out
    )
    answer = json.loads(lrexp("diff", whole, crashed, "--strict", "--json", status=1).out)
    assert (answer["first_difference"], answer["compared"]["a"]["last_step"]) == (3, 4)
    assert answer["causes"] == [{"id": "missing-steps", "message": "B lacks 2 steps of A's, from 3 to 4"}]
    groups = write("c", ["1,1", "2,1", "4,1"], header="step,lr,lr_1")
    assert "A lacks 1 parameter group of B's" in lrexp("diff", crashed, groups, "--strict", status=1).out
    lrexp("diff", whole, whole, "--strict")


def test_sparse_logs_of_one_run_match_whether_they_count_from_0_or_1(lrexp):
    table = write("a", [4, 3, 2], [9, 19, 29])
    Path("b").write_text("".join(f"update {10 * n}: eta {5 - n}\n" for n in (1, 2, 3)))
    out = lrexp("diff", table, "b", "--pattern", r"update (?P<step>\d+): eta (?P<lr>\d+)", "--strict").out
    assert "numbered one above A's" in out and "match on the 3 steps" in out


def test_a_log_takes_what_it_lacks_of_its_numbering_from_the_other(lrexp):
    rows = [(epoch, step, 0.1**epoch) for epoch in (1, 2, 3) for step in (10, 20)]
    Path("printed").write_text("".join(f"Epoch [{e}][{s}/27] lr: {lr}\n" for e, s, lr in rows))
    Path("table").write_text("epoch,iter,lr\n" + "".join(f"{e},{s},{lr}\n" for e, s, lr in rows))
    Path("bare").write_text("lr\n" + "".join(f"{lr}\n" for _, _, lr in rows))
    for other in ("table", "bare"):
        assert "steps 10 to 74" in lrexp("diff", other, "printed", "--strict").out
    assert "from step 10 to 74" in lrexp("check", "table", "--set", "steps_per_epoch=27").out
