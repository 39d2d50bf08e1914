"""The losses that a program's job has printed."""

from lrexp.readers.logs.watch import with_printed_metrics
from lrexp.store.run_folder import RunFolder
from lrexp.sweeps.logged.metrics import training_loss, validation_loss
from lrexp.trace import RateLog, Series, Trace


def printed_losses(folder: RunFolder, trace: Trace) -> tuple[Series | None, Series | None]:
    """The training and the validation loss in the job's output, on the steps of its trace."""
    log = with_printed_metrics(RateLog.of(trace), folder.path)
    return training_loss(log), validation_loss(log)
