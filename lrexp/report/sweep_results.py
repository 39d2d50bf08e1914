"""Writes and prints the results of a sweep, when it ends or when `lrexp report` rebuilds them."""

from dataclasses import replace
from pathlib import Path

from lrexp.report.sweep_page import write_sweep_report
from lrexp.report.sweep_wording import (
    Table,
    families_table,
    has_families,
    has_seeds,
    headline,
    jobs_table,
    settings_table,
)
from lrexp.report.winner import ways_to_use
from lrexp.store.commands import printable, shown_path
from lrexp.sweeps.summary import write_summary
from lrexp.sweeps.sweep import Sweep
from lrexp.sweeps.verdict import judge

# The most rows of a table that are printed. The page has them all.
TERMINAL_ROWS = 24


def write_sweep_results(sweep: Sweep, path: Path) -> None:
    """Writes `summary.csv`, `verdict.json` and `report.html` to the folder `path`. Prints the ranking."""
    write_summary(sweep, path)
    verdict = judge(sweep)
    verdict.write(path)
    print(printable(headline(sweep, verdict)))
    for line in verdict.warnings.values():
        print(printable(line))
    if verdict.more_trials:
        print(printable(verdict.more_trials))
    if verdict.next_sweep:
        print(f"  {verdict.next_sweep}")
    if has_seeds(verdict):
        if has_families(verdict):
            _print_table("Each at its own best peak:", families_table(verdict))
        if not (has_families(verdict) and sweep.is_search):  # whose rounds have shown the other peaks
            _print_table("All settings:", settings_table(verdict, verdict.settings))
        others = [job for job in sweep.jobs if job.spec.range_test or job.result.status == "failed"]
        if sweep.has_logs:  # for which run has which setting
            _print_table("Jobs:", jobs_table(sweep))
        elif others:
            _print_table("Not ranked:", jobs_table(replace(sweep, jobs=others)))
    else:
        _print_table("Jobs:", jobs_table(sweep))
    for heading, text in ways_to_use(verdict):
        print(f"\n{heading}:\n  {text}")
    print(f"\nReport: {shown_path(write_sweep_report(sweep, verdict, path))}")


def _print_table(title: str, table: Table) -> None:
    header, *rows = table
    shown = [list(map(printable, row)) for row in (header, *rows[:TERMINAL_ROWS])]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    print(f"\n{title}")
    for row in shown:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    if len(rows) > TERMINAL_ROWS:
        print(f"and {len(rows) - TERMINAL_ROWS} more in the report")
