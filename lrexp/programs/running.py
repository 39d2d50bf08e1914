"""Starts a command with the probe in its Python processes, and ends it."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lrexp import probe
from lrexp.errors import InputError, WriteError
from lrexp.probe import reads
from lrexp.programs import guard
from lrexp.programs.output import Output
from lrexp.programs.rates import Driven, Scaled

if TYPE_CHECKING:
    import psutil

    from lrexp.programs.recording import Recording

OUTPUT = "output.log"
# The probe's files, while the program runs
PROBE_FOLDER = ".probe"
STARTUP = Path(probe.__file__).parent / "startup"
# The time that a program has to save after SIGTERM, when it is lrexp that ends it
GRACE_SECONDS = 30.0


def prepare_probe(folder: Path, rates: Scaled | Driven | None = None, **settings: object) -> Path:
    """Makes an empty folder for the probe's files in `folder`, with its settings, and returns it."""
    place = folder.resolve() / PROBE_FOLDER
    try:
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir(parents=True)
        (place / probe.SETTINGS).write_text(
            json.dumps({**settings, "rates": rates and rates.settings(place)})
        )
    except OSError as error:
        raise WriteError(error.errno, error.strerror, str(place)) from error
    return place


def require_command(
    command: Sequence[str], cwd: Path | None = None, env: Mapping[str, str] = os.environ
) -> None:
    """Raises `InputError` unless the command's first word is a program that can be run."""
    if not command:
        raise InputError("No command is given. Put it after --, as in: -- python train.py")
    name = command[0]
    if shutil.which((cwd or Path()).absolute() / name if os.sep in name else name, path=env.get("PATH")):
        return
    if (cwd or Path()).joinpath(name).is_file():
        how = (
            f"python {name}"
            if name.endswith(".py")
            else f"bash {name}, or make it executable and give its path"
        )
        raise InputError(f"{name} is a file, and no command that can be run. Write {how}.")
    if "=" in name.partition(" ")[0]:
        raise InputError("No shell reads the command, so it cannot begin with NAME=value. Put env before it.")
    if " " in name:
        raise InputError(
            f"The command {name.partition(' ')[0]} ... is one word. Write it without the quotes."
        )
    raise InputError(
        f"The command {name!r} is not found. Check its name, and that its environment is active."
    )


class RunningProgram:
    """A running command. If lrexp is killed before `close`, every process of the command is killed too.

    Args:
        log: The file to which its output is appended.
        probe_folder: What `prepare_probe` returned.
        env: Variables besides lrexp's own.
        on_line: Is called, in another thread, with each line that the command prints.
        echo: Pass its output on, and give it lrexp's input.
        own_session: Keep the terminal's signals from it. It then cannot read from the terminal either.
    """

    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        probe_folder: Path,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        on_line: Callable[[str], None] | None = None,
        echo: bool = False,
        own_session: bool = False,
    ) -> None:
        variables = {**os.environ, **(env or {}), probe.VARIABLE: str(probe_folder)}
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), variables.get("PYTHONPATH")]))
        require_command(command, cwd, variables)
        self.started = time.monotonic()
        self._mark = probe.VARIABLE, str(probe_folder)
        try:
            self.output = Output(log, command, echo, on_line)
        except OSError as error:
            raise WriteError(error.errno, error.strerror, str(log)) from error
        self._guard = subprocess.Popen(
            [sys.executable, guard.__file__, *self._mark],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            bufsize=0,
        )
        try:
            self.process = subprocess.Popen(
                command,
                env=variables,
                cwd=cwd,
                stdin=None if echo else subprocess.DEVNULL,
                stdout=self.output.stdout,
                stderr=self.output.stderr,
                start_new_session=own_session,
                close_fds=not echo,  # for `<(...)`. Python's own files are never inherited.
            )
        except OSError as error:
            self._guard.communicate(b"0 done")
            raise InputError(f"Cannot run {command[0]}: {error.strerror}.") from error
        finally:
            self.output.start()
        assert self._guard.stdin is not None
        self._guard.stdin.write(b"%d\n" % self.process.pid)

    def processes(self) -> "list[psutil.Process]":
        """Its processes that are alive."""
        return guard.processes(*self._mark, self.process.pid if self.process.poll() is None else None)

    def end(self, after_signal: Callable[[], object] = lambda: None) -> None:
        """Sends SIGTERM to the command, and then to what it leaves. What outlasts the grace is killed."""
        import psutil

        deadline = time.monotonic() + GRACE_SECONDS
        known = self.processes()
        self.process.terminate()
        after_signal()
        if not known and self.process.poll() is not None:
            return  # Each search reads all of the machine's processes.
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(GRACE_SECONDS)
        if self.process.poll() is not None:
            known = list({*filter(_is_alive, known), *self.processes()})
            # Not their children, such as data workers, which a process may need in order to save
            for process in known:
                with suppress(psutil.Error):
                    if process.parent() not in known:
                        process.terminate()
            while any(map(_is_alive, known)) and time.monotonic() < deadline:
                time.sleep(0.02)
        self.kill()

    def kill(self) -> None:
        guard.kill_all(*self._mark, self.process.pid if self.process.poll() is None else None)
        self.process.wait()

    def close(self) -> None:
        """Waits for the rest of its output, and dismisses the guard."""
        self.output.finish(2.0)
        self._guard.communicate(b"done")


def _is_alive(process: "psutil.Process") -> bool:
    import psutil

    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@dataclass(frozen=True)
class Ended:
    """How a command ended, and the rates that it used."""

    # Negative for the signal that killed it
    status: int
    # Whether lrexp ended it
    stopped: bool
    recording: "Recording"
    # Those of its `sources` that it was seen to read
    read: list[str]


def run_program(
    command: Sequence[str],
    folder: Path,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    rates: Scaled | Driven | None = None,
    on_line: Callable[[str], None] | None = None,
    echo: bool = False,
    stop: threading.Event | None = None,
    sources: Sequence[str] = (),
) -> Ended:
    """Runs a command to its end, or until `stop` is set. Any thread may call it, and no process outlives it.

    `rates` has the probe set the rate of each update. `sources` are the absolute paths of the program's own
    files. The other arguments are `RunningProgram`'s.
    """
    from lrexp.programs.recording import Recording

    place, stopped = prepare_probe(folder, rates, mark_weights=True), False
    try:
        (folder / OUTPUT).unlink(missing_ok=True)
        if sources:
            reads.append(sources, str(place / probe.SOURCES))
        program = RunningProgram(
            command, folder / OUTPUT, place, env=env, cwd=cwd, on_line=on_line, echo=echo, own_session=True
        )
        recording = Recording(place)
        try:
            while not (stopped := stop is not None and stop.is_set()):
                with suppress(subprocess.TimeoutExpired):
                    program.process.wait(0.1)
                    break
        finally:
            try:
                program.end()
            except BaseException:
                program.kill()
                raise
            finally:
                program.close()
        recording.read()
        if program.output.error is not None:
            raise WriteError(program.output.error.errno, program.output.error.strerror, str(folder / OUTPUT))
        return Ended(program.process.returncode, stopped, recording, reads.listed(str(place / probe.READ)))
    finally:
        shutil.rmtree(place, ignore_errors=True)
