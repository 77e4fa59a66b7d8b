"""Whole jobs, each timed as a process of its own."""

import csv
import itertools
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import CCM_GPU, Process, duration, error_of, measure, print_table, run
from workload import Workload

WARM_UP_IMAGES = 100
GRID = {
    "ccm.n_points": (500, 1000),
    "ccm.n_clusters": (15, 20, 30),
    "ccm.n_angles": (4, 6),
    "svm.C": (1, 3, 10, 30),
}


def timed_run(*words: object) -> tuple[Process, dict]:
    with tempfile.TemporaryDirectory() as folder:
        return measure(*CCM_GPU, *words, "--out", folder), json.loads(Path(folder, "metrics.json").read_text())


def job(work: Workload) -> None:
    train, test = work.paper_size()
    settings = work.methods or ["method=ccm tune=false", "method=ccm", "method=fusion"]
    for method in ("ccm", "fusion"):  # compiles the kernels
        run("demo", f"method={method}")
    stock = measure(sys.executable, Path(__file__).with_name("stock.py"), train, test)

    def row(name: str, process: Process, metrics: dict) -> list[str]:
        figures = f"{stock.seconds / process.seconds:.1f}x", f"{process.gigabytes:.1f} GB"
        return [f"`{name}`", duration(process.seconds), *figures, f"{metrics['error_rate']:.1%}"]

    def rows() -> Iterator[list[str]]:
        yield row("stock.py", stock, json.loads(stock.output))
        for setting in settings:
            process, metrics = timed_run("train", train, "--test", test, *setting.split())
            print(metrics["seconds"], file=sys.stderr)
            yield row(setting, process, metrics)

    files = f"{work.size:,} + {work.size // 9:,} files"
    print_table([files, "whole process", "against stock", "peak memory", "error"], rows())


def earlier(work: Workload, program: Path) -> None:
    """The paper-size job against `program`, the `ccm-gpu` of an earlier version. The two take turns."""
    train, test = work.paper_size()

    def seconds(*command: object) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return measure(*command, "--out", folder).seconds

    def row(setting: str) -> list[str]:
        for own in ([program], CCM_GPU):  # compiles the kernels
            seconds(*own, "train", work.archive(WARM_UP_IMAGES), *setting.split())
        job = ("train", train, "--test", test, *setting.split())
        then, now = map(min, zip(*[(seconds(program, *job), seconds(*CCM_GPU, *job)) for _ in range(3)], strict=True))
        return [f"`{setting}`", duration(then), duration(now), f"{1 - now / then:.0%}"]

    print_table(["whole process", "earlier", "now", "time saved"], map(row, work.methods or ["method=ccm tune=false"]))


def variants(work: Workload) -> None:
    settings = ["method=ccm", "experiment=ccm_fuzzy", "experiment=ccm_scale"]
    for setting in settings:  # compiles the kernels
        run("demo", setting)
    seconds = {setting: timed_run("crossval", work.table, setting)[0].seconds for setting in settings}
    rows = ([f"`{name}`", duration(own), f"{own / seconds['method=ccm']:.1f}x"] for name, own in seconds.items())
    print_table(["`crossval` on UNIFESP", "whole process", "against `ccm`"], rows)


def sweep(work: Workload) -> None:
    command = ("crossval", work.table, "method=ccm")
    lists = [f"{key}={','.join(map(str, values))}" for key, values in GRID.items()]

    def swept(*words: str) -> tuple[float, dict[tuple[str, ...], float]]:
        measure(*CCM_GPU, "clear-cache")
        with tempfile.TemporaryDirectory() as folder:
            seconds = measure(*CCM_GPU, *command, *lists, *words, "-m", "--out", folder).seconds
            rows = csv.DictReader(Path(folder, "sweep.csv").read_text().splitlines())
            return seconds, {tuple(row[key] for key in GRID): float(row["error_rate"]) for row in rows}

    seconds, errors = swept()
    alone = {
        values: timed_run(*command, *map("=".join, zip(GRID, values, strict=True)))
        for values in itertools.product(*(map(str, values) for values in GRID.values()))
    }
    total = sum(process.seconds for process, _ in alone.values())
    same = errors == {values: metrics["error_rate"] for values, (_, metrics) in alone.items()}
    rows = [
        ["separate runs", duration(total), "", ""],
        ["one sweep", duration(seconds), f"{total / seconds:.1f}x", same],
    ]
    print_table([f"{len(alone)} settings", "time", "ratio", "same errors"], rows)

    def means(place: int, key: str) -> str:
        chosen = {value: [e for values, e in errors.items() if values[place] == str(value)] for value in GRID[key]}
        return "; ".join(f"{value}: {sum(own) / len(own):.1%}" for value, own in chosen.items())

    print_table(["key", "value: mean error"], ([f"`{key}`", means(place, key)] for place, key in enumerate(GRID)))
    best = min(errors, key=errors.__getitem__)
    print(f"\nThe best, an optimistic estimate: {dict(zip(GRID, best, strict=True))}, {errors[best]:.1%}")


def audit(work: Workload) -> None:
    def row(name: str, table: Path, peer: str) -> list[str]:
        own, other = (timed_run(command, table)[0].seconds for command in ("audit", peer))
        return [name, duration(own), f"`{peer}`: {duration(other)}", f"{own / other:.2f}x"]

    def rows() -> Iterator[list[str]]:
        yield row("UNIFESP", work.table, "train")
        table = work.archive(work.size // 3)
        files = [line.partition(",")[0] for line in table.read_text().splitlines()[1:]]
        n_classes, relabelled = len(files) // 3, table.with_name("many-classes.csv")
        relabelled.write_text("path,label\n" + "".join(f"{file},c{n % n_classes}\n" for n, file in enumerate(files)))
        yield row(f"{len(files):,} images with {n_classes:,} made-up classes", relabelled, "crossval")

    for command in ("audit", "train"):  # compiles the kernels
        run(command, work.archive(WARM_UP_IMAGES))
    print_table(["whole process", "`audit`", "against", "ratio"], rows())


def scale(work: Workload) -> None:
    sizes = work.size, 10 * work.size

    def row(request: str) -> list[str]:
        command, *settings = request.split()
        run(command, work.archive(WARM_UP_IMAGES), *settings)  # compiles the kernels
        (small, _), (large, metrics) = (timed_run(command, work.archive(size), *settings) for size in sizes)
        print(metrics["seconds"], file=sys.stderr)
        times = duration(small.seconds), duration(large.seconds), f"{large.seconds / small.seconds:.1f}x"
        memory = f"{large.gigabytes:.1f} GB", f"{large.anonymous_gigabytes:.1f} GB"
        return [f"`{request}`", *times, *memory, f"{metrics['grouping']['n_copies']:,}"]

    of_the_larger = "its peak memory", "the same without mapped files", "copies found in it"
    header = ["whole process", *(f"{size:,} images" for size in sizes), "ratio", *of_the_larger]
    print_table(header, map(row, work.methods or ["audit method=fusion"]))


def solvers(work: Workload) -> None:
    def row(method: str) -> list[str]:
        runs = (run("crossval", work.table, f"method={method}", f"svm.solver={solver}") for solver in ("smo", "linear"))
        return [f"`{method}`", *map(error_of, runs)]

    print_table(["method", "exact solver", "linear solver"], map(row, work.methods or ["ccm", "fusion", "nctu2"]))
