"""lrexp's errors and warnings, and the pieces of their messages."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the cause and the way out, so it needs no traceback."""


class SettingError(InputError):
    """Bad values of named keys. `problem` continues a sentence that starts with `key=value`."""

    def __init__(self, settings: Mapping[str, object], problem: str) -> None:
        super().__init__(settings, problem)
        self.settings = settings
        self.problem = problem

    def __str__(self) -> str:
        return f"{' and '.join(spell(key, value) for key, value in self.settings.items())} {self.problem}"

    def __repr__(self) -> str:
        # Hydra shows this one when it wraps the error.
        return f"{type(self).__name__}({str(self)!r})"

    def under(self, group: str) -> "SettingError":
        """The same error, with the keys as they are typed for a config group."""
        return SettingError({f"{group}.{key}": value for key, value in self.settings.items()}, self.problem)


class NothingToTrain(InputError):
    """A schedule was made longer after it had decayed to 0."""


class WriteError(OSError):
    """A file could not be written, as on a full disk. That is no fault in any code."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}."


class SchedulerFailed(RuntimeError):
    """Somebody else's scheduler raised an error as it was stepped."""


class ScheduleWarning(UserWarning):
    """A schedule will not do quite what was asked."""


class IgnoredSetting(ScheduleWarning):
    """A key was set, and has no effect."""

    def __init__(self, key: str, value: object, reason: str) -> None:
        super().__init__(key, value, reason)
        self.key = key
        self.value = value
        self.reason = reason

    def __str__(self) -> str:
        return f"{spell(self.key, self.value)} has no effect: {self.reason}."


class DecayEnded(ScheduleWarning):
    """A schedule was made longer when nothing of its decay was left to stretch."""


def spell(key: str, value: object) -> str:
    """A setting as it is typed on the command line."""
    if value is None:
        return f"{key}=null"
    return f"{key}={str(value).lower() if isinstance(value, bool) else value}"


def suggest(name: object, known: Iterable[str]) -> str:
    """Advice for a misspelt name: the nearest known one, and the list of all."""
    names = sorted(known)
    nearest = [each for each in names if each.endswith(f".{name}")] or get_close_matches(
        str(name).lower(), names, n=1
    )
    guess = f"Did you mean {nearest[0]}? " if nearest else ""
    return f"{guess}Choose from: {', '.join(names)}." if names else "Remove it."


def is_out_of_memory(error: BaseException) -> bool:
    """True if the error says that the host or the device has run out of memory."""
    # torch's allocators raise a RuntimeError, or a subclass of it.
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(words in str(error) for words in signs)
    )
