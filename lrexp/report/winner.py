"""How to use a sweep's winner, which the terminal and the page share."""

import os
from pathlib import Path

from lrexp.store.commands import key_of, shell_word, shown_path
from lrexp.store.records import BOOKKEEPING
from lrexp.store.run_folder import ORIGIN, TRACE
from lrexp.sweeps.metric import is_accuracy
from lrexp.sweeps.settings import Setting
from lrexp.sweeps.sweep import JobRecord
from lrexp.sweeps.verdict import Verdict

OTHER_SYSTEMS = "torch, megatron, timm, deepspeed or maxtext"


def ways_to_use(verdict: Verdict, page_folder: Path | None = None) -> list[tuple[str, str]]:
    """The winner's folder, constructor call and `translate` command, each after its heading.

    For a program, what to change in it takes the place of the call.

    Empty if nothing won, or if lrexp did not train the winner. Paths start from the current folder, or from
    `page_folder`, so that a page stays right when its sweep is moved.
    """
    jobs = verdict.best.jobs if verdict.best else []
    job = next((each for each in jobs if each.result.status == "done" and each.folder.has(ORIGIN)), None)
    if job is None:
        return []
    path = shown_path(
        Path(os.path.abspath(job.folder.path / (job.spec.app_folder or ""))),  # noqa: PTH100
        page_folder and page_folder.absolute(),
    )
    # So that it looks like neither a number nor a flag
    folder = f"./{path}" if str(path).isdigit() or str(path).startswith("-") else str(path)
    ways = [("The winner's folder" + (", from that of this page" if page_folder else ""), folder)]
    command = f"python -m lrexp translate {shell_word(folder)} --to transformers"
    translation = [(f"For another trainer (--to also takes {OTHER_SYSTEMS})", command)] * job.folder.has(
        TRACE
    )
    if job.spec.program:
        return [*ways, *translation * (job.spec.schedule != "own"), *_changes_to_program(verdict, job)]
    if (notes := job.folder.notes()).constructor:
        ways.append((f"In your own loop, with lr={notes.lr} in the optimizer", notes.constructor))
    return [*ways, *translation]


def _changes_to_program(verdict: Verdict, job: JobRecord) -> list[tuple[str, str]]:
    """The gain over the program as it is, and the lines that bring the winner into it."""
    best, current, spec = verdict.best, verdict.current, job.spec
    assert best is not None
    ways = [] if current is None else [("Against the program as it is", _gain(verdict, best, current))]
    if best is current:
        nothing = "Nothing so far: the sweep is incomplete." if "incomplete" in verdict.warnings else None
        return [*ways, ("What to change", nothing or "Nothing: keep the program as it is.")]
    what = "What to change" if verdict.beats_current is not False else "No change is needed. To try the best"
    if spec.app_overrides is not None:  # a Hydra app, which has the keys itself
        kept = [each for each in spec.overrides if key_of(each) in best.values]
        return [*ways, (what, " ".join(map(shell_word, [*spec.program, *kept])))]
    if spec.schedule == "own":
        now = f", from {current.peak:g}" if current and current.peak else ""
        ways.append((what, f"Set the program's peak learning rate to {best.peak:g}{now}. Keep its schedule."))
    elif constructor := job.folder.notes().constructor:
        lines = f"scheduler = {constructor}  # call scheduler.step() after each optimizer.step()"
        ways.append((f"{what}: give the optimizer lr={best.peak:g}, and replace its scheduler by", lines))
    kept = [each for each in spec.overrides if key_of(each) not in (*BOOKKEEPING, "seed")]
    command = " ".join(
        map(shell_word, ["python", "-m", "lrexp", "run", *spec.flags, *kept, "--", *spec.program])
    )
    return [*ways, ("Or run the program with the winner, and change no line", command)]


def _gain(verdict: Verdict, best: Setting, current: Setting) -> str:
    """How the best setting compares with that of the program as it is, in a sentence."""
    metric = verdict.metric
    if best is current:
        return f"No setting beats it ({current.label})."
    if current.mean is None or best.mean is None:
        return f"It has no {metric.name} ({current.label}: {current.why_unranked})."
    gain = metric.cost(current.mean) - metric.cost(best.mean)
    size = (
        metric.show(gain)
        if is_accuracy(metric.name) or not current.mean
        else f"{gain / abs(current.mean):.1%}"
    )
    found = f"{metric.name} {metric.show(best.mean)} against {metric.show(current.mean)} ({current.label})"
    if verdict.beats_current is None:
        return f"{found}: a gain of {size}, but the noise between runs is unknown."
    if verdict.beats_current:
        return f"{found}: a gain of {size}, which is more than the noise."
    return f"{found}: {f'a gain of {size}, ' if gain > 0 else ''}within the noise."
