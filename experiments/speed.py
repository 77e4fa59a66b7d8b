"""Every speed figure of docs/speed.md. DATA is UNIFESP's labels.csv, from which the workloads are made.

job: the paper-size job, against stock.py.
variants: the slow variants of `ccm`, against `ccm`.
audit: an audit against `train`, and with 1,000 classes against `crossval`.
cues, ops: each cue, and each op.
latency: start-up and small requests.
predict: each method, by the kind and the number of files.
commands: each command.
sweep: 48 settings.
solvers: the error of the solver for large sets.
scale: an audit of 90,000 images, against one of 9,000.
all: each of the tables above.
gpu: the work that has a target on a GPU.
earlier: the paper-size job against an earlier version.
"""

import os
import platform
from functools import partial
from pathlib import Path

import speed_gpu
import speed_jobs
import speed_ops
import speed_requests
import torch
from common import parse
from workload import PAPER_SIZE, Workload

from ccm_gpu.ops.backend import resolve_device

TABLES = {
    "job": speed_jobs.job,
    "variants": speed_jobs.variants,
    "audit": speed_jobs.audit,
    "cues": speed_ops.cues,
    "ops": speed_ops.ops,
    "latency": speed_requests.latency,
    "predict": speed_requests.predict,
    "commands": speed_requests.commands,
    "sweep": speed_jobs.sweep,
    "solvers": speed_jobs.solvers,
    "scale": speed_jobs.scale,
}

if __name__ == "__main__":
    arguments, _ = parse(
        __doc__,
        ["all", *TABLES, "gpu", "earlier"],
        work={"type": Path, "default": Path("runs/speed"), "help": "keeps the workloads; `scale` needs 5 GB"},
        size={"type": int, "default": PAPER_SIZE, "help": "of the training set; a small one tries a table quickly"},
        methods={"nargs": "+", "help": "in place of the table's own"},
        program={"type": Path, "default": Path("ccm-gpu"), "help": "for `earlier`: that version's ccm-gpu"},
    )
    device = resolve_device("auto")
    card = f", {torch.cuda.get_device_name()}" if device.type == "cuda" else ""
    print(f"{platform.machine()}, {torch.get_num_threads()} threads{card}, torch {torch.__version__}")
    os.environ["XDG_CACHE_HOME"] = str(arguments.work.resolve() / "cache")
    os.environ.setdefault("HF_HOME", str(Path("~/.cache/huggingface").expanduser()))
    tables = TABLES | {"gpu": speed_gpu.gpu, "earlier": partial(speed_jobs.earlier, program=arguments.program)}
    for name in TABLES if arguments.table == "all" else [arguments.table]:
        tables[name](Workload(arguments.data, arguments.work, device, arguments.methods, arguments.size))
