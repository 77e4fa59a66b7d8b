"""The fusions against their peers, by cross-validation with all tuning inside the training folds.

methods: error on DATA's own folds and on a second split.  times: of prediction.
ablation: the cues, alone and left out.  curve: error against the number of training images.
mirror: telling chest images from their mirror images.
"""

import contextlib
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import best_seconds, duration, error_of, parse, print_table, run, write_data
from PIL import Image
from sklearn.cluster import KMeans

import ccm_gpu
from ccm_gpu import cli
from ccm_gpu.data.datasets.dataset import Column, Dataset, load_dataset
from ccm_gpu.features.encoder import FittingEncoder
from ccm_gpu.ops.backend import resolve_device
from ccm_gpu.runtime.cache import NO_CACHE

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
CENTRE = 0.6  # of each side: this leaves out the side markers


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
    """Train on 200 images, and label 100 others."""
    data = load_dataset(arguments.data)

    def row(name: str) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            training = write_data(data.subset(range(200)), Path(folder, "train.csv"))
            with contextlib.redirect_stdout(sys.stderr):
                cli.main(["train", str(training), "--out", folder, *METHODS[name], *words])
            model = ccm_gpu.load(folder)
        return [name, duration(best_seconds(lambda: model.predict(data.images[200:300]), 1) / 100)]

    print_table(["method", "time an image"], map(row, arguments.methods))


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


def frontal_rows(chests: Dataset) -> np.ndarray:
    """The larger of two clusters of the mirror-blind vectors. The smaller one holds the lateral views."""
    method = ccm_gpu.make_classifier("fusion").method
    described = method.reader(resolve_device("auto"))(chests.images).cues["steered"]
    encoder = FittingEncoder(method.cues["steered"].stages(), described, torch.zeros(0), 0, NO_CACHE)
    clusters = KMeans(2, n_init=5, random_state=0).fit_predict(encoder.encoding(described).part("even").float().cpu())
    return np.flatnonzero(clusters == np.bincount(clusters).argmax())


def mirror(arguments: Any, words: list[str]) -> None:
    data = load_dataset(arguments.data)
    chests = data.subset([row for row, label in enumerate(data.labels) if label == "chest"])

    def row(name: str, real: Dataset) -> list[object]:
        count = len(real.images)
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{number}.png") for number in range(2 * count)]
            for number, source in enumerate(real.images):
                pixels = (ccm_gpu.read_image(source) * 255).round().byte().numpy()
                top, left = (round(side * (1 - CENTRE) / 2) for side in pixels.shape)
                Image.fromarray(pixels[top:-top, left:-left]).save(paths[number], compress_level=1)
                Image.fromarray(pixels[top:-top, left:-left][:, ::-1]).save(paths[count + number], compress_level=1)
            twins = replace(
                real.subset([*range(count)] * 2),
                images=paths,
                targets={"label": Column(["real"] * count + ["mirror"] * count)},
            )
            return [name, count, error_of(run("crossval", write_data(twins, Path(folder, "twins.csv")), *words))]

    sets = {"frontal views (model-labelled)": chests.subset(frontal_rows(chests)), "all, lateral views too": chests}
    print_table(["chest images", "pairs", "error (95% interval)"], map(row, sets, sets.values()))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (methods, times, ablation, curve, mirror)}
    parsed, passed_on = parse(__doc__, tables, methods={"nargs": "+", "choices": METHODS, "default": list(METHODS)})
    tables[parsed.table](parsed, passed_on)
