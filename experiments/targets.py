"""Several targets and sets of labels. DATA is a table with the columns body_part, view and hardware, as FracAtlas has.

together: the three targets in one run, against a run for each.
sets: body_part and view as sets of labels, against each combination as a class.
vectors: scikit-learn's linear SVM on the vectors of `transform`, against the model. DATA needs a fold column.
"""

import time
from pathlib import Path

import numpy as np
from common import duration, parse, print_table, run
from sklearn.svm import LinearSVC

import ccm_gpu
from ccm_gpu.data.datasets.dataset import load_dataset

TARGETS = ("body_part", "view", "hardware")


def crossval(data: Path, targets: tuple[str, ...], words: list[str]) -> tuple[list[dict], float]:
    start = time.perf_counter()
    metrics = run("crossval", data, *(word for name in targets for word in ("--label", name)), *words)
    return list(metrics.get("targets", {"": metrics}).values()), time.perf_counter() - start


def together(data: Path, words: list[str]) -> None:
    alone = [crossval(data, (name,), words) for name in TARGETS]
    figures, seconds = crossval(data, TARGETS, words)
    rows = (
        [
            f"`{name}`",
            f"{own['error_rate']:.2%}",
            duration(own_seconds),
            f"{shared['error_rate']:.2%}",
            duration(seconds),
        ]
        for name, ((own,), own_seconds), shared in zip(TARGETS, alone, figures, strict=True)
    )
    print_table(["target", "error alone", "time alone", "error together", "time of all three"], rows)


def sets(data: Path, words: list[str]) -> None:
    def row(name: str) -> list[str]:
        ((classes,), _), ((labels,), _) = (
            crossval(data, (name,), [*words, *x]) for x in ([], ["--label-separator", "|"])
        )
        return [f"`{name}`", f"{classes['error_rate']:.2%}", f"{labels['error_rate']:.2%}", f"{labels['mean_auc']:.3f}"]

    print_table(["target", "error as classes", "exact-match error as sets", "mean AUC"], map(row, TARGETS[:2]))


def vectors(path: Path, words: list[str]) -> None:
    data = load_dataset(path)
    labels, folds = np.array(data.labels), np.array(data.folds)

    def row(method: str) -> list[str]:
        wrong = np.zeros((3, len(labels)), bool)
        for fold in np.unique(folds):
            held = folds == fold
            training = data.subset(np.flatnonzero(~held))
            model = ccm_gpu.make_classifier(method).fit(training.images, training.labels, training.patients.ids)
            own = model.transform(data.images)
            wrong[0, held] = model.predict(data.subset(np.flatnonzero(held)).images) != labels[held]
            for number, cost in enumerate((1, 10), start=1):
                wrong[number, held] = (
                    LinearSVC(C=cost).fit(own[~held], labels[~held]).predict(own[held]) != labels[held]
                )
        return [f"`{method}`", f"{own.shape[1]:,}", *(f"{one.mean():.1%}" for one in wrong)]

    print_table(
        ["method", "length", "the model's error", "`LinearSVC(C=1)`", "`LinearSVC(C=10)`"], map(row, ("ccm", "fusion"))
    )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (together, sets, vectors)}
    arguments, passed_on = parse(__doc__, tables)
    tables[arguments.table](arguments.data, passed_on)
