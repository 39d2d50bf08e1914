import csv

import numpy as np
import pytest
from torch.optim.lr_scheduler import CosineAnnealingLR

import lrexp
from lrexp.compat.diffusion_planner import CosineAnnealingWarmUpRestarts


def test_a_migration_can_assert_that_old_and_new_agree(sgd, tmp_path):
    old = lrexp.record(CosineAnnealingLR(sgd(0.1), T_max=200), steps=200)
    old.save(str(tmp_path / "old.csv"))
    same, other = (lrexp.record(lrexp.Cosine(sgd(0.1), 200, warmup=warmup), 200) for warmup in (0, 1))
    assert isinstance(old, lrexp.Trace)
    assert lrexp.compare(lrexp.read(str(tmp_path / "old.csv")), same).match
    assert lrexp.compare(lrexp.read(tmp_path / "old.csv"), other).first_difference == 0


def test_a_comparison_names_the_cosine_that_never_decayed(sgd):
    old = lrexp.record(CosineAnnealingWarmUpRestarts(sgd(), 100, 5), 100)
    comparison = lrexp.compare(old, lrexp.record(lrexp.Cosine(sgd(), 100, warmup=4), 100))
    assert (comparison.match, comparison.first_difference) == (False, 5)
    assert "no-decay" in [cause.id for cause in comparison.causes]


def test_saving_keeps_every_group_step_and_digit(tmp_path):
    trace = lrexp.Trace(np.array([0, 10, 25]), np.array([[0, 1 / 3, 1e-300], [0.1, 0.2, 0.3]]))
    trace.save(tmp_path / "sparse.csv")
    with (tmp_path / "sparse.csv").open() as file:
        rows = list(csv.reader(file))
    assert rows[0] == ["step", "lr", "lr_1"]
    assert [float(cell) for cell in rows[2]] == [10, 1 / 3, 0.2]
    again = lrexp.read(tmp_path / "sparse.csv")
    assert (again.steps.tolist(), again.rates.tolist()) == (trace.steps.tolist(), trace.rates.tolist())


def test_short_exact_rates_are_not_taken_for_rounded_ones(tmp_path):
    rates = [0.125, 0.25, 0.375, 0.5, 0.625, 0.75]
    lrexp.record(rates.__getitem__, 6).save(tmp_path / "exact.csv")
    nearby = lrexp.record(lambda step: rates[step] + 1e-4, 6)
    assert not lrexp.compare(lrexp.read(tmp_path / "exact.csv"), nearby).match


def test_rounded_rates_stay_rounded(tmp_path):
    rows = "".join(f"{step},{(step + 1) / 7:.3f}\n" for step in range(6))
    (tmp_path / "log.csv").write_text("step,lr\n" + rows)
    lrexp.read(tmp_path / "log.csv").save(tmp_path / "again.csv")
    assert lrexp.compare(lrexp.read(tmp_path / "again.csv"), lrexp.record(lambda s: (s + 1) / 7, 6)).match


def test_reads_a_run_folder(run, sgd):
    folder = run("steps=50", "lr=0.1", "dry_run=true", "baselines=[]", "schedule.warmup=0").path
    assert lrexp.compare(lrexp.read(str(folder)), lrexp.record(CosineAnnealingLR(sgd(0.1), 50), 50)).match


def test_a_bad_path_is_named(tmp_path):
    with pytest.raises(ValueError, match="nowhere"):
        lrexp.read(tmp_path / "nowhere")
    with pytest.raises(ValueError, match=r"Cannot write .*old\.csv: No such file"):
        lrexp.record(float, 3).save(tmp_path / "nowhere/old.csv")


def test_importing_loads_neither_torch_nor_matplotlib(python):
    code = """
import sys, lrexp, lrexp.compat.maxtext
lrexp.Trace, lrexp.read, lrexp.compare
print([name for name in ("torch", "matplotlib", "hydra") if name in sys.modules])
"""
    out, err = python("-c", code).communicate()
    assert out.strip() == "[]", err


def test_every_public_name_resolves():
    assert all(callable(getattr(lrexp, name)) for name in lrexp.__all__)
    with pytest.raises(AttributeError, match="Cosin"):
        _ = lrexp.Cosin
