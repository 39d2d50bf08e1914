"""The systems that a schedule can be translated to, one file for each.

Every subclass of `Target` that a file here defines is found by itself.
"""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from lrexp.errors import InputError
from lrexp.readers.configs import ConfigSystem, Keys, Rate, Supplied
from lrexp.readers.sources import load
from lrexp.trace import RateLog, Trace, TracedConfig
from lrexp.translation.features import Features


@dataclass(frozen=True, eq=False)
class KeyForm:
    """One of a system's kinds of schedule."""

    # The system's keys for a curve with these features. It raises an `InputError` if the system refuses them.
    keys: Callable[[Features], Keys]
    # The shapes that it keeps, as `lrexp check` names them
    shapes: tuple[str, ...] = ()


class Target:
    """How to write one system's config. Set `name` and `system`, and write `forms`."""

    # As `--to` takes it
    name: str
    # The reader of what it writes, whose keys and formulas it uses
    system: ConfigSystem | None = None
    # True if a source that counts in epochs can be written with a step for each epoch
    takes_epochs = False
    # True if it has a form for each shape that `lrexp check` names
    has_every_shape = False
    # False where the trainer, and not the config, says how long the run is
    holds_length = True

    @property
    def title(self) -> str:
        return self.name if self.system is None else self.system.title

    def forms(self, features: Features) -> list[KeyForm]:
        """The kinds of schedule that a translation may use for a curve like this one, the plainest first."""
        raise NotImplementedError

    def config(self, keys: Keys) -> Keys:
        """The keys as the system's file has them."""
        return keys

    def text(self, config: Keys) -> str:
        """That file's text."""
        return yaml.safe_dump(config, sort_keys=False)

    def usage(self, keys: Keys) -> list[str]:
        """Lines on how to use a translation."""
        return []

    def json_extras(self, keys: Keys) -> Keys:
        """What `lrexp translate --json` prints for this system alone."""
        return {}

    def can_write(self, config: TracedConfig) -> bool:
        """True if the keys of a config that was read can be written again as they are."""
        return self.system is not None and config.source == self.system.name and bool(config.keys)

    def listing(self, trace: Trace) -> Keys | None:
        """Keys that list every rate of a whole run, if the system can do that. It is the last resort."""
        return None

    def rates(self, keys: Keys) -> Sequence[Rate]:
        """A function from step to rate for each parameter group."""
        assert self.system is not None
        return self.system.rates(keys)

    def length(self, keys: Keys, steps: int | None = None) -> int | None:
        """The length of the run that the keys give. `steps` stands in where the trainer decides that."""
        assert self.system is not None
        try:
            return self.system.length(keys, Supplied(None if self.holds_length else steps))
        except InputError:
            return None

    def read_back(self, keys: Keys, steps: int) -> RateLog:
        """The rates of the printed text, which is saved and read as any other file."""
        with TemporaryDirectory() as folder:
            path = Path(folder, "translation")
            path.write_text(self.text(self.config(keys)), encoding="utf-8")
            return load(path, None, Supplied(None if self.holds_length else steps))


@cache
def all_targets() -> dict[str, Target]:
    """Every target, by the name that `--to` takes."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return {kind.name: kind() for kind in sorted(Target.__subclasses__(), key=lambda kind: kind.name)}
