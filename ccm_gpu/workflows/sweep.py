"""A sweep's RUN: one folder for each job, and one ranked table. Jobs write their own results, wherever they run."""

import json
import re
import shutil
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from ccm_gpu.data.output import write_csv
from ccm_gpu.errors import UserError, require
from ccm_gpu.features.registry import added_code
from ccm_gpu.report.pictures import draw_sweep
from ccm_gpu.runtime.atomic import replacing
from ccm_gpu.runtime.cache import code_version
from ccm_gpu.runtime.progress import monitored
from ccm_gpu.runtime.rows import digest
from ccm_gpu.workflows.inputs import content_digest, list_data
from ccm_gpu.workflows.job import Arguments, Job
from ccm_gpu.workflows.run.figures import summary
from ccm_gpu.workflows.run.folder import METRICS_FILE, SWEEP_FILE, claim_run_folder

JOB_FILE, TABLE_FILE, PLOT_FILE = "job.json", "sweep.csv", "sweep.png"
MEANS = ("mean_error", "error_sd", "n_seeds")
MOST_TRIES = 2  # in one launch; fewer than Ray's four, after which its launcher would abandon the other jobs
OPTIMISM = "The best of many settings is an optimistic estimate: confirm it on images that the sweep never saw."


def start_sweep(arguments: Arguments) -> None:
    """Claim RUN. An earlier sweep there goes on if it had the same data and code."""
    run = arguments.out
    assert run is not None
    datasets = list_data(arguments, (arguments.data, "train" if arguments.test else None), (arguments.test, "test"))
    contents = [(d.names, d.targets, d.patients.ids, d.folds, content_digest(d.images)) for d in datasets]
    identity = json.dumps(
        {
            "command": arguments.command,
            "data": digest(
                contents, arguments.backbone, arguments.irma_table, arguments.config and arguments.config.read_bytes()
            ),
            "code": digest(code_version(), added_code()),
        }
    )
    marker = run / SWEEP_FILE
    if not marker.exists():
        require(
            not (run / METRICS_FILE).exists(),
            f"{run}: holds a single run, which no sweep replaces; choose another --out",
        )
        claim_run_folder(replace(arguments, overwrite=False))
    elif arguments.overwrite:
        for job_file in run.glob(f"*/{JOB_FILE}"):
            shutil.rmtree(job_file.parent)
        for name in (TABLE_FILE, PLOT_FILE):
            (run / name).unlink(missing_ok=True)
    else:
        same = marker.read_text() == identity
        require(
            same, f"{run}: holds a sweep of other data, arguments or code; choose another --out, or add --overwrite"
        )
    _write_text(marker, identity)


def run_job(
    command: Callable[[Job], dict[str, Any]],
    arguments: Arguments,
    config: dict[str, Any],
    overrides: Sequence[str],
    launch_id: str,
) -> None:
    """Run one job unless it has finished before. A failure is recorded, and stops no other job."""
    assert arguments.out is not None
    require((arguments.out / SWEEP_FILE).exists(), f"{arguments.out}: a worker cannot see it; put it on a shared disk")
    name = re.sub(r"[^\w.=,-]", "_", ",".join(overrides))[:100]
    folder = arguments.out / f"{name}-{digest(config)[:8]}".lstrip("-.")
    same = arguments.out.glob(f"*{digest(config)[:8]}/{METRICS_FILE}")  # perhaps with its keys in another order
    if next(same, None):
        print(f"{' '.join(overrides)}: finished before", file=sys.stderr)
        return
    earlier = _read_job(folder / JOB_FILE) if (folder / JOB_FILE).exists() else {}
    tries = earlier["tries"] + 1 if earlier.get("launch") == launch_id else 1
    settings = {key.lstrip("+"): value for key, _, value in (override.partition("=") for override in overrides)}
    record = {"overrides": settings, "status": "interrupted", "launch": launch_id, "tries": tries}
    _write_text(folder / JOB_FILE, json.dumps(record))
    try:
        require(tries <= MOST_TRIES, f"its worker died {MOST_TRIES} times, perhaps for lack of memory")
        with monitored():
            metrics = command(Job(replace(arguments, out=folder, overwrite=True), config, settings))
        outcome, record["status"] = summary(metrics), "finished"
    except Exception as error:
        if not isinstance(error, UserError | OSError):
            traceback.print_exc()
        outcome = record["status"] = f"failed: {error}"
    _write_text(folder / JOB_FILE, json.dumps(record))
    print(f"{' '.join(overrides)}: {outcome}", file=sys.stderr)


def finish_sweep(run: Path, stopped_by: str = "") -> None:
    """Write sweep.csv and sweep.png from whatever the jobs left, and print the table."""
    from rich.console import Console
    from rich.table import Column, Table

    jobs = sorted(map(_read_job, run.glob(f"*/{JOB_FILE}")), key=lambda job: job["run"])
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


def _read_job(job_file: Path) -> dict[str, Any]:
    job, metrics = json.loads(job_file.read_text()) | {"run": job_file.parent.name}, job_file.with_name(METRICS_FILE)
    return job | json.loads(metrics.read_text()) | {"status": "finished"} if metrics.exists() else job


def _write_text(path: Path, text: str) -> None:
    with replacing(path) as partial_file:
        partial_file.write_text(text)
