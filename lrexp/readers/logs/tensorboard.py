"""Scalars that were logged to TensorBoard."""

from collections.abc import Sequence

from lrexp.readers.logs import Export
from lrexp.readers.parsing.names import short_name
from lrexp.readers.source import Source


class TensorBoard(Export):
    """Event files, or the CSV of one chart, which has the columns `Wall time`, `Step` and `Value`."""

    name = "tensorboard"
    title = "TensorBoard"

    def detect(self, source: Source) -> bool:
        return source.stored_as == "events" or bool(source.table and self.rate_column(source.table.names))

    def rate_column(self, names: Sequence[str]) -> str | None:
        return "value" if {"wall_time", "step", "value"} <= set(map(short_name, names)) else None
