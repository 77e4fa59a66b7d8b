"""What a run says of its figures, in its notes and on the console."""

import sys

from ccm_gpu.data.output import printable
from ccm_gpu.report.counts import findings_sentence, label_sentences
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.figures import Figures, by_target
from ccm_gpu.workflows.run.folder import REPORT_FILE
from ccm_gpu.workflows.run.predictions import TOO_FEW_TO_PASS


def figure_notes(figures: Figures) -> list[str]:
    notes = []
    for name, own in by_target(figures).items():
        notes += [f"{name}: {note}" if name else note for note in _target_notes(own)]
    return notes


def _target_notes(figures: Figures) -> list[str]:
    notes = []
    if unseen := figures.get("unseen_labels"):
        named = ", ".join(unseen[:10]) + (", ..." if len(unseen) > 10 else "")
        notes.append(f"Test labels unseen in training, whose images count as errors: {named}")
    if "review" not in figures:
        return notes
    target, marked, error = figures["review"].values()
    if error is None:
        return [*notes, f"Every image is marked for review: {TOO_FEW_TO_PASS.format(target)}."]
    found = f"{marked:.1%} of the images are marked for review, and {error:.1%} of the rest are wrong."
    missed = f"The target error of {target:.1%} was missed: {found} They may differ from the training images."
    return [*notes, found if error <= target else missed]


def summary(metrics: Figures) -> str:
    """A line for each target or, after an audit, a few."""
    if "findings" in metrics:
        lines = [f"{name}{name and ': '}{x}" for name, own in by_target(metrics).items() for x in label_sentences(own)]
        return "\n".join([*lines, findings_sentence(metrics["findings"])])
    if metrics["error_rate"] is None:
        return f"{metrics['method']}: nothing was scored; use --test, or crossval, for an error rate"
    lines = []
    for name, own in by_target(metrics).items():
        if own["error_rate"] is None:
            continue
        low, high = own["error_interval"]
        text = (
            f"{metrics['method']}{name and ', '}{name}: error {own['error_rate']:.1%} "
            f"(95% interval {low:.1%} to {high:.1%}) on {own['n_images']:,} {metrics['scored_on']}, "
            f"balanced accuracy {own['balanced_accuracy']:.2f}"
        )
        if "mean_auc" in own:
            text += f", mean AUC {own['mean_auc']:.3f}"
        if irma := own.get("hierarchical_error"):
            text += f", {'official' if irma['official'] else 'unofficial'} hierarchical error {irma['score']:.1f}"
        lines.append(f"{text}; always guessing the largest class errs on {own['largest_class_error']:.1%}")
    return "\n".join(lines)


def announce(job: Job, metrics: Figures) -> None:
    for note in metrics["notes"]:
        if note not in job.shown_notes:
            print(note, file=sys.stderr)
    print(summary(metrics))
    print(printable(f"Report: {job.arguments.out}/{REPORT_FILE}"), file=sys.stderr)
