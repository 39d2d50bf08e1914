"""The metrics that were logged to MLflow."""

from lrexp.readers.logs import Export
from lrexp.readers.source import Source


class Mlflow(Export):
    """A run in `mlruns/` or in `mlflow.db`, or the file of one metric."""

    name = "mlflow"
    title = "MLflow"

    def detect(self, source: Source) -> bool:
        return source.stored_as == "mlflow"
