"""The end of a sweep: its jobs in one ranked table and one picture."""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from ccm_gpu.data.output import write_csv
from ccm_gpu.errors import require
from ccm_gpu.report.pictures import draw_sweep
from ccm_gpu.runtime.atomic import replacing
from ccm_gpu.workflows.sweep import JOB_FILE, PLOT_FILE, TABLE_FILE, read_job

MEANS = ("mean_error", "error_sd", "n_seeds")
OPTIMISM = "The best of many settings is an optimistic estimate: confirm it on images that the sweep never saw."


def finish_sweep(run: Path, stopped_by: str = "") -> None:
    """Write sweep.csv and sweep.png from whatever the jobs left, and print the table."""
    from rich.console import Console
    from rich.table import Column, Table

    jobs = sorted(map(read_job, run.glob(f"*/{JOB_FILE}")), key=lambda job: job["run"])
    require(jobs, f"{run}: the launcher ran no job ({stopped_by}); see docs/sweeps.md")
    keys = list(dict.fromkeys(key for job in jobs for key in job["overrides"]))
    varied = [key for key in keys if len({job["overrides"].get(key) for job in jobs}) > 1] or keys
    rivals = [key for key in varied if key != "seed"]
    rows = _ranked(jobs, rivals)
    columns = ("rank", *varied, "error_rate", "error_low", "error_high", "balanced_accuracy", "status", "run", *MEANS)
    with replacing(run / TABLE_FILE) as partial_file:
        write_csv(partial_file, columns, ([row.get(name) for name in columns] for row in rows))
    settings = list({row["rank"]: row for row in rows if row["rank"]}.values())
    if settings:
        values = [{key: row.get(key, "default") for key in rivals} for row in settings]
        with replacing(run / PLOT_FILE) as partial_file:
            partial_file.write_bytes(draw_sweep(values, [row["mean_error"] for row in settings]))

    shown = ("rank", *rivals, *MEANS, "status") if "seed" in varied else columns[: columns.index("run")]
    table = Table(*(Column(name, overflow="fold") for name in shown), box=None)
    for row in (*settings, *(row for row in rows if not row["rank"])):
        cells = map(row.get, shown)
        table.add_row(*(f"{cell:.4f}" if isinstance(cell, float) else str(cell or "") for cell in cells))
    Console(markup=False, emoji=False, width=None if sys.stdout.isatty() else 240).print(table)
    print(OPTIMISM)
    for note in dict.fromkeys(note for job in jobs for note in job.get("notes", ())):
        print(note, file=sys.stderr)
    require(not stopped_by, f"{run}: the launcher stopped early ({stopped_by}); repeat the command to run the rest")
    n_unfinished = sum(job["status"] != "finished" for job in jobs)
    require(
        not n_unfinished,
        f"{run / TABLE_FILE}: {n_unfinished} of {len(jobs)} jobs did not finish; see its status column",
    )


def _ranked(jobs: list[dict[str, Any]], rivals: list[str]) -> list[dict[str, Any]]:
    """A row for each job. Those that differ only in their seed are repeats of one setting, ranked by their mean."""
    repeats, rows = defaultdict(list), []
    for job in jobs:
        row = job | job["overrides"] | {"rank": None}
        if job.get("error_rate") is None:
            rows.append(row)
        else:
            row["error_low"], row["error_high"] = job["error_interval"]
            repeats[tuple(map(job["overrides"].get, rivals))].append(row)
    ranked = []
    for rank, own in enumerate(sorted(repeats.values(), key=lambda own: mean(row["error_rate"] for row in own)), 1):
        errors = [row["error_rate"] for row in own]
        means = zip(MEANS, (mean(errors), stdev(errors) if len(errors) > 1 else None, len(errors)), strict=True)
        shared = {"rank": rank, **dict(means)}
        ranked += [row | shared for row in own]
    return [*ranked, *rows]
