"""The fusions against their peers, by cross-validation with all tuning inside the training folds.

methods: error on DATA's own folds and on a second split.  times: of prediction.
ablation: the cues, alone and left out.  curve: error against the number of training images.
"""

import contextlib
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import best_seconds, duration, error_of, parse, print_table, run, write_data

import ccm_gpu
from ccm_gpu import cli
from ccm_gpu.data.datasets.dataset import load_dataset

METHODS = {
    "ccm": ["method=ccm"],
    "fusion": ["method=fusion"],
    "fusion_pretrained": ["method=fusion_pretrained"],
    "DINOv2-small": ["method=pretrained"],
    "ResNet-18": ["method=pretrained", "--backbone", "timm/resnet18.a1_in1k"],
    "ResNet-50": ["method=pretrained", "--backbone", "timm/resnet50.a1_in1k"],
}
SECOND_SPLIT = ["data.use_fold_column=false", "seed=1"]
TRAINING_SIZES = (100, 200, 400, 800, 1200)


def methods(arguments: Any, words: list[str]) -> None:
    def row(name: str) -> list[str]:
        metrics = run("crossval", arguments.data, *METHODS[name], *words, tables=["predictions"])
        ranked = sorted(metrics["predictions"], key=lambda one: -float(one["confidence"]))
        confident = [one["predicted"] != one["label"] for one in ranked[: round(0.8 * len(ranked))]]
        second = run("crossval", arguments.data, *METHODS[name], *SECOND_SPLIT, *words)
        figures = (
            f"{metrics['balanced_accuracy']:.3f}",
            f"{np.mean(confident):.1%}",
            f"{metrics['calibration_error']:.3f}",
        )
        return [name, error_of(metrics), *figures, error_of(second)]

    header = ["method", "error (95% interval)", "balanced accuracy", "error of the surest 80%", "calibration error"]
    print_table([*header, "error, second split"], map(row, arguments.methods))


def times(arguments: Any, words: list[str]) -> None:
    """Train on 200 images, and label 100 others. The methods take turns, so a slow moment falls on none alone."""
    data = load_dataset(arguments.data)

    def trained(name: str) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            training = write_data(data.subset(range(200)), Path(folder, "train.csv"))
            with contextlib.redirect_stdout(sys.stderr):
                cli.main(["train", str(training), "--out", folder, *METHODS[name], *words])
            return partial(ccm_gpu.load(folder).predict, data.images[200:300])

    predictions = [*map(trained, arguments.methods)]
    seconds = np.min([[best_seconds(predict, 1) for predict in predictions] for _ in range(5)], axis=0)
    print_table(["method", "time an image"], zip(arguments.methods, map(duration, seconds / 100), strict=True))


def ablation(arguments: Any, words: list[str]) -> None:
    cues = list(ccm_gpu.make_classifier("fusion").method.cues)

    def without(*left_out: str) -> str:
        return error_of(run("crossval", arguments.data, "method=fusion", *(f"~{cue}" for cue in left_out), *words))

    rows = ([f"`{cue}`", without(*(set(cues) - {cue})), without(cue)] for cue in cues)
    print_table(["cue", "error alone", "error of the others"], rows)


def curve(arguments: Any, words: list[str]) -> None:
    """For each fold, train on whole patients drawn from the other folds."""
    data = load_dataset(arguments.data)
    folds, patients = np.array(data.folds), np.unique(data.patients.ids, return_inverse=True)[1]
    order = np.random.default_rng(0).permutation(patients.max() + 1)[patients].argsort(kind="stable")

    def error(name: str, size: int) -> str:
        n_errors = 0
        with tempfile.TemporaryDirectory() as folder:
            for fold in np.unique(folds):
                training = write_data(data.subset(order[folds[order] != fold][:size]), Path(folder, "train.csv"))
                test = write_data(data.subset(np.flatnonzero(folds == fold)), Path(folder, "test.csv"))
                metrics = run("train", training, "--test", test, *METHODS[name], *words)
                n_errors += round(metrics["error_rate"] * metrics["n_images"])
        return f"{n_errors / len(folds):.1%}"

    rows = ([name, *(error(name, size) for size in TRAINING_SIZES)] for name in arguments.methods)
    print_table(["training images", *map(str, TRAINING_SIZES)], rows)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (methods, times, ablation, curve)}
    parsed, passed_on = parse(__doc__, tables, methods={"nargs": "+", "choices": METHODS, "default": list(METHODS)})
    tables[parsed.table](parsed, passed_on)
