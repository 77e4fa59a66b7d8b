"""The files that every RUN has: the config, metrics.json, the predictions and report.html."""

import json
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from ccm_gpu.data.faults import parsing, reading
from ccm_gpu.data.output import printable
from ccm_gpu.errors import UserError
from ccm_gpu.learning.metrics import risk_coverage
from ccm_gpu.ops.backend import kernels_for
from ccm_gpu.report.page import Card, Section, render_page
from ccm_gpu.runtime.cache import library_versions
from ccm_gpu.runtime.progress import seconds_by_stage, timed
from ccm_gpu.version import __version__
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.figures import Figures, by_target, run_figures
from ccm_gpu.workflows.run.folder import CONFIG_FILE, METRICS_FILE, REPORT_FILE
from ccm_gpu.workflows.run.outcome import Outcome, Result
from ccm_gpu.workflows.run.predictions import Look, unfamiliar_set_notes
from ccm_gpu.workflows.run.sentences import figure_notes
from ccm_gpu.workflows.run.tables import write_predictions

N_CARDS = 24


def config_text(config: dict[str, Any]) -> str:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None)


def write_results(job: Job, folder: Path, outcome: Outcome) -> Figures:
    """Write the files, and return the metrics."""
    figures, device = run_figures(job, outcome), job.device
    record = {
        "command": [*map(printable, job.arguments.words)],
        "data_digest": outcome.data_digest,
        "versions": {"ccm-gpu": __version__, "python": platform.python_version()} | library_versions(),
    }
    notes = [*outcome.notes, *outcome.grouping.notes, *figure_notes(figures)]
    figures |= _look_figures(outcome.looks)
    notes += unfamiliar_set_notes(figures.get("n_unfamiliar", 0), len(outcome.looks), outcome.method.false_alarms)
    notes += _replay_notes(job, record)
    metrics = figures | {"scored_on": outcome.scored_on, "grouping": outcome.grouping.figures} | outcome.figures
    metrics |= {
        "method": outcome.method.name,
        "solver": outcome.solver,
        "device": str(device),
        "device_name": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "kernels": kernels_for(device),
        "notes": [*map(printable, [*notes, *job.shown_notes])],
        "seconds": seconds_by_stage(),
    }
    config = config_text(job.config | outcome.method.to_config())

    with timed("report"):
        write_predictions(job, folder, outcome)
        named = zip(by_target(metrics).items(), outcome.results, strict=True)
        sections = [_section(job, outcome, name, own, result) for (name, own), result in named]
        title = f"ccm-gpu {job.arguments.command}"
        page = render_page(title=title, metrics=metrics, config=config, sections=sections, findings=outcome.findings)
        (folder / REPORT_FILE).write_text(page, encoding="utf-8")
        (folder / CONFIG_FILE).write_text(config, encoding="utf-8")
    metrics |= {"seconds": seconds_by_stage()} | record
    (folder / METRICS_FILE).write_text(json.dumps(metrics, indent=2) + "\n")
    return metrics


def _look_figures(looks: list[Look]) -> Figures:
    answers = [look.unfamiliar == "yes" for look in looks if look.unfamiliar]
    return {"n_posed": sum(bool(look.pose) for look in looks)} | ({"n_unfamiliar": sum(answers)} if answers else {})


def _replay_notes(job: Job, record: Figures) -> list[str]:
    """Why a run with an earlier one's settings may not repeat its figures."""
    what = {"data_digest": "images, labels, groups or folds", "versions": "versions of the software"}
    if job.arguments.config:
        file = job.arguments.config.with_name(METRICS_FILE)
        with suppress(UserError), reading(file, "is damaged"), parsing():  # a config needs no run beside it
            earlier = json.loads(file.read_bytes())
            changed = [name for key, name in what.items() if earlier.get(key, record[key]) != record[key]]
            return [f"The {name} differ from those of the run in {file.parent}." for name in changed]
    return []


def _section(job: Job, outcome: Outcome, name: str, figures: Figures, result: Result) -> Section:
    rows, predictions, correct = result.scored, result.predictions, result.correct
    has_confidence = bool(rows) and result.probabilities is not None
    curve = risk_coverage(np.array([predictions[row].confidence for row in rows]), correct) if has_confidence else None
    values = {row: predictions[row].confidence for row, right in zip(rows, correct, strict=True) if not right}
    if result.suspicion is not None:
        values = {row: score for row, score in enumerate(result.suspicion.tolist()) if score >= 0}
    cards = [
        Card(
            image=outcome.data.images[row] if job.settings.report.thumbnails else None,
            name=outcome.data.names[row],
            label=result.truth.cells[row],
            predicted=str(predictions[row].predicted),
            value=values[row],
            value_name="confidence" if result.suspicion is None else "score",
        )
        for row in sorted(values, key=lambda row: -(values[row] or 0))[:N_CARDS]
    ]
    return Section(
        name=name,
        figures=figures,
        is_set=bool(result.truth.separator),
        labels=[str(result.truth.cells[row]) for row in rows],
        predicted=[str(predictions[row].predicted) for row in rows],
        risk_coverage=curve and curve[1:],
        gallery_title="Most confident errors"
        if result.suspicion is None
        else f"Most suspect labels{name and ': '}{name}",
        gallery=cards,
    )
