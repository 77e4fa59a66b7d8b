"""The command `demo`: train, test and audit on drawn phantoms, with no download."""

import shlex
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from ccm_gpu.data.phantoms import write_messy_table, write_phantoms
from ccm_gpu.errors import require
from ccm_gpu.runtime.progress import monitored
from ccm_gpu.workflows.audit import audit
from ccm_gpu.workflows.job import Arguments, Job
from ccm_gpu.workflows.run.folder import REPORT_FILE, claim_run_folder
from ccm_gpu.workflows.run.sentences import summary
from ccm_gpu.workflows.train import train

SYNTHETIC = "The images are synthetic phantoms. They only resemble radiographs, so an error on them says little."


def demo(job: Job, paper_config: dict[str, Any]) -> None:
    """Train the job's method in RUN and, unless it is the same, the paper's in RUN/ccm. Then audit into RUN/audit."""
    numbered = (Path("runs", "demo" if number == 1 else f"demo-{number}") for number in count(1))
    run = job.arguments.out or next(path for path in numbered if not path.exists())
    claim_run_folder(replace(job.arguments, out=run))
    phantoms = run / "phantoms"
    require(
        job.arguments.overwrite or not phantoms.exists(),
        f"{phantoms}: exists; choose another --out, or add --overwrite",
    )
    print(SYNTHETIC, file=sys.stderr)
    data, test = write_phantoms(phantoms, job.method.seed)
    runs = (
        {run: job.config} if job.method.name == paper_config["name"] else {run / "ccm": paper_config, run: job.config}
    )
    for out, config in runs.items():
        with monitored():
            metrics = train(_on_phantoms(replace(job.arguments, data=data, test=test, out=out), config))
        print(summary(metrics | {"scored_on": "synthetic test images"}))
    messy = write_messy_table((data, test), job.method.seed)
    with monitored():
        audit(_on_phantoms(replace(job.arguments, data=messy, out=run / "audit"), job.config))
    model, image = shlex.quote(str(run)), shlex.quote(str(phantoms / "images/359.png"))
    print(f"Report: {run / REPORT_FILE}")
    print(f"Next, try: ccm-gpu predict {model} {image}")
    print(f"To correct some spoilt labels in a browser: ccm-gpu review {shlex.quote(str(run / 'audit'))}")
    print("Or on your own images: ccm-gpu crossval FOLDER_OF_CLASS_FOLDERS --out runs/mine")


def _on_phantoms(arguments: Arguments, config: dict[str, Any]) -> Job:
    job = Job(arguments, config)
    job.shown_notes.append(SYNTHETIC)
    return job
