import pytest

from lrexp.errors import SettingError
from lrexp.sweeps.metric import Metric

LOWER = """val_loss eval/loss_epoch valLoss val_perplexity val_ppl val_wer val_top1_error val_dice_loss
loss_iou val_neg_log_likelihood val_cross_entropy val_log_loss val_rmse val_scale_loss best_val_loss"""
HIGHER = """val_f1 eval_f1_macro val_accuracy val/acc val_acc1 eval_top5 metrics/mAP50-95(B) val_mIoU val_r2
eval_rougeLsum val_neg_log_loss val_neg_mean_squared_error val_neg_brier_score val_log_likelihood"""
UNKNOWN = """val_score val_neg_loss val_neg_acc val_one_minus_acc loss_scale val_acc_std val_acc_drop
val_acc_at_best_loss val_error_recall val_entropy"""


@pytest.mark.parametrize(("names", "maximise"), [(LOWER, False), (HIGHER, True)])
def test_a_name_gives_its_direction(names, maximise):
    assert [name for name in names.split() if Metric.of(name, "auto").maximise != maximise] == []


@pytest.mark.parametrize("name", UNKNOWN.split())
def test_a_name_that_leaves_doubt_needs_a_mode(name):
    with pytest.raises(SettingError, match="Add metric_mode=min or metric_mode=max"):
        Metric.of(name, "auto")
    assert Metric.of(name, "max").maximise and not Metric.of(name, "min").maximise
