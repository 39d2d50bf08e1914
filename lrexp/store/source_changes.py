"""Tells which of a program's files were edited between the jobs of one launch, and which are its output."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from lrexp.errors import InputError
from lrexp.store.program_record import UNKNOWN, ProgramRecord
from lrexp.store.run_folder import RunFolder

CODE = (".py", ".sh")
CONFIGS = (".yaml", ".yml", ".toml")


class SourceChanges:
    """The changes that the records of a launch's finished jobs show, which are given in the jobs' order."""

    def __init__(self, records: Sequence[ProgramRecord]) -> None:
        self.records = records
        self._writes = [each.written for each in records if each.written is not None]
        self._outputs = set(filter(self._is_output, {name for each in self._writes for name in each}))
        self._earliest = {name: x for record in reversed(records) for name, x in record.sources.items()}

    @classmethod
    def read(cls, folders: Iterable[RunFolder]) -> "SourceChanges":
        """Those of the jobs in these folders. A job without a readable record shows none."""
        records = []
        for folder in folders:
            with suppress(InputError):
                records.append(ProgramRecord.read(folder))
        return cls(records)

    def _is_output(self, name: str) -> bool:
        """Nothing shows who wrote a file while a job ran. But a program does so again and again."""
        if name.endswith(CODE):
            return False
        naming = [each.written for each in self.records if each.written is not None and name in each.named]
        # A name such as model_{seed}.pt is that of some jobs only.
        in_all = all(name in written for written in naming or self._writes)
        if naming or name.endswith(CONFIGS):
            return in_all and len(self._writes) > 1
        # Jobs that run side by side all see the same edit.
        return in_all or len({written[name] for written in self._writes if name in written}) > 1

    def inputs(self, record: ProgramRecord) -> dict[str, str]:
        """The job's sources, without the program's output."""
        return {name: digest for name, digest in record.sources.items() if name not in self._outputs}

    def edited(self, record: ProgramRecord) -> list[str]:
        """The inputs that changed while the job ran, or that an earlier job had in another version."""
        return [
            name
            for name, digest in self.inputs(record).items()
            if digest == UNKNOWN or digest != self._earliest[name]
            # A file that appeared during the sweep was none that the program needed.
            if name in self.records[0].sources or name in record.named
        ]

    def beyond_first_job(self, record: ProgramRecord) -> dict[str, str] | None:
        """The inputs of a job whose change would not show in running its first job again.

        None if the two did not run with the same files.
        """
        if self.edited(record):
            return None
        first = next(each for each in self.records if each.reference == record.reference)
        own = {name.rstrip("/") for name in record.named if name not in first.named}
        return {name: digest for name, digest in self.inputs(record).items() if name in own}
