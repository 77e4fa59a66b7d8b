"""A sweep's RUN: one folder for each job. Jobs write their own results, wherever they run."""

import json
import re
import shutil
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ccm_gpu.data.datasets.irma import CodeTree
from ccm_gpu.errors import UserError, require
from ccm_gpu.features.registry import added_code
from ccm_gpu.runtime.atomic import replacing
from ccm_gpu.runtime.cache import code_version
from ccm_gpu.runtime.progress import monitored
from ccm_gpu.runtime.rows import digest
from ccm_gpu.workflows.digests import content_digest
from ccm_gpu.workflows.inputs import list_data, list_images
from ccm_gpu.workflows.job import Arguments, Job
from ccm_gpu.workflows.run.folder import METRICS_FILE, SWEEP_FILE, claim_run_folder
from ccm_gpu.workflows.run.sentences import summary

JOB_FILE, TABLE_FILE, PLOT_FILE = "job.json", "sweep.csv", "sweep.png"
MOST_TRIES = 2  # in one launch; fewer than Ray's four, after which its launcher would abandon the other jobs


def start_sweep(arguments: Arguments) -> None:
    """Claim RUN. An earlier sweep there goes on if it had the same data and code."""
    run = arguments.out
    assert run is not None
    identity, marker = _identity(arguments), run / SWEEP_FILE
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


def _identity(arguments: Arguments) -> str:
    """All that shapes the jobs' results, but for their own settings."""
    split = "train" if arguments.command == "train" else None
    datasets = list_data(arguments, (arguments.data, split), (arguments.test, "test"))
    unlabelled = content_digest(list_images(arguments, arguments.unlabelled).images) if arguments.unlabelled else None
    contents = [(one.names, one.targets, one.patients.ids, one.folds, content_digest(one.images)) for one in datasets]
    code_tree = sorted(CodeTree.from_file(arguments.irma_table).nodes) if arguments.irma_table else None
    data = digest(
        contents, unlabelled, arguments.backbone, code_tree, arguments.config and arguments.config.read_bytes()
    )
    return json.dumps({"command": arguments.command, "data": data, "code": digest(code_version(), added_code())})


def run_job(
    command: Callable[[Job], dict[str, Any]],
    arguments: Arguments,
    config: dict[str, Any],
    settings: dict[str, str],
    launch_id: str,
) -> None:
    """Run one job unless it has finished before. A failure is recorded, and stops no other job.

    `settings` are the job's own keys with their values, as they were typed.
    """
    assert arguments.out is not None
    require((arguments.out / SWEEP_FILE).exists(), f"{arguments.out}: a worker cannot see it; put it on a shared disk")
    overrides = [f"{key}={value}" if value else key for key, value in settings.items()]
    name = re.sub(r"[^\w.=,-]", "_", ",".join(overrides))[:100]
    folder = arguments.out / f"{name}-{digest(config)[:8]}".lstrip("-.")
    same = arguments.out.glob(f"*{digest(config)[:8]}/{METRICS_FILE}")  # perhaps with its keys in another order
    if next(same, None):
        print(f"{' '.join(overrides)}: finished before", file=sys.stderr)
        return
    earlier = read_job(folder / JOB_FILE) if (folder / JOB_FILE).exists() else {}
    tries = earlier["tries"] + 1 if earlier.get("launch") == launch_id else 1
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


def read_job(job_file: Path) -> dict[str, Any]:
    job, metrics = json.loads(job_file.read_text()) | {"run": job_file.parent.name}, job_file.with_name(METRICS_FILE)
    return job | json.loads(metrics.read_text()) | {"status": "finished"} if metrics.exists() else job


def _write_text(path: Path, text: str) -> None:
    with replacing(path) as partial_file:
        partial_file.write_text(text)
