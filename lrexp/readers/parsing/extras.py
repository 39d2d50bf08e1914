"""Imports the library of a tracker, which comes with one of lrexp's extras."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from lrexp.errors import InputError

# Some releases start their telemetry when they are imported.
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


@contextmanager
def importing(extra: str, what: str) -> Iterator[None]:
    """Turns a failed import in the block into an error that says `what` the file is, and names the extra."""
    from unittest.mock import patch  # slow to load

    try:
        with patch.dict(os.environ, NO_TELEMETRY):
            yield
    except ImportError as error:
        raise InputError(
            f"it is {what}, which needs the {extra} package: pip install 'lrexp[{extra}]'"
        ) from error
