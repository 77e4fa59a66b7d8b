"""Commands and the Python API, on small and large inputs. The floor of most is the time to decode the files."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from common import CCM_GPU, best_seconds, duration, measure, print_table, write_data
from workload import KINDS, Workload

import ccm_gpu
from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.images.reader import load_pixels
from ccm_gpu.runtime.threads import parallel_for

COUNTS = (1, 100, 10_000)
REQUESTS = (
    "train DATA",
    "crossval DATA",
    "audit DATA",
    "evaluate MODEL DATA",
    "similar MODEL IMAGE --in DATA",
    "explain MODEL IMAGE",
)
LONGEST = 150  # seconds; a cell that 100 images show would take longer is left out


def trained(work: Workload, method: str, data: Path) -> Path:
    run = work.folder / f"{method}-on-{data.stem}-of-{work.size}"
    if not run.exists():
        measure(*CCM_GPU, "train", data, "--out", run, f"method={method}")
    return run


def first_rows(work: Workload, count: int) -> Path:
    data = load_dataset(work.paper_size()[0]).subset(range(min(count, work.size)))
    return write_data(data, work.folder / f"first-{len(data.images)}.csv")


def decoding(files: list[Path]) -> float:
    return best_seconds(lambda: parallel_for(load_pixels, files), 1 if len(files) > 1000 else 3)


def process_seconds(*command: object) -> float:
    return min(measure(*command).seconds for _ in range(3))


def latency(work: Workload) -> None:
    run, files = trained(work, "ccm", work.paper_size()[0]), sorted(work.files("512 px PNG", 1000).iterdir())
    model, torch_alone = ccm_gpu.load(run), process_seconds(sys.executable, "-c", "import torch")

    def rows() -> Iterator[list[str]]:
        yield ["`ccm-gpu --help`", duration(process_seconds(*CCM_GPU, "--help")), ""]
        one = process_seconds(*CCM_GPU, "predict", run, files[0])
        yield ["`predict` on one file, whole process", duration(one), f"`import torch`: {duration(torch_alone)}"]
        many, floor = process_seconds(*CCM_GPU, "predict", run, files[0].parent) - one, decoding(files)
        yield [
            "`predict` on 1,000 files, after start-up",
            duration(many),
            f"decoding: {duration(floor)}, {many / floor:.1f}x",
        ]
        yield ["one file through a loaded model", duration(best_seconds(lambda: model.predict(files[:1]), 20)), ""]
        with (
            tempfile.TemporaryDirectory() as empty,
            mock.patch.dict(os.environ, NUMBA_CACHE_DIR=empty, TRITON_CACHE_DIR=empty),
        ):
            yield [
                "`ccm-gpu demo`, first run, with compilation",
                duration(measure(*CCM_GPU, "demo", "--out", f"{empty}/run").seconds),
                "",
            ]

    print_table(["with a paper-size `ccm` model", "time", "floor"], rows())


def predict(work: Workload) -> None:
    """Each cell holds the time of the whole process, and that of `predict` on a loaded model."""
    methods = work.methods or ["ccm", "fusion", "nctu2", "nearest", "pretrained", "fusion_pretrained"]

    def row(kind: str, method: str) -> list[str]:
        run = trained(work, method, first_rows(work, 300))
        model, cells, each = ccm_gpu.load(run), [], 0.0
        for count in COUNTS:
            if count > 100 and each * count > LONGEST:
                cells.append("not run")
                continue
            folder = work.files(kind, count)
            api = best_seconds(lambda f=folder: model.predict(sorted(f.iterdir())), 2 if count == 1 else 1)
            cells.append(f"{duration(measure(*CCM_GPU, 'predict', run, folder).seconds)} / {duration(api)}")
            each = api / count
        return [kind, f"`{method}`", *cells]

    def rows() -> Iterator[list[str]]:
        for kind in KINDS:
            each = decoding(sorted(work.files(kind, 100).iterdir())) / 100
            yield [kind, "decoding, scaled from 100", "", *(duration(each * count) for count in COUNTS[1:])]
            yield from (row(kind, method) for method in (methods if KINDS[kind] == 512 else methods[:2]))

    print_table(["input", "command line / API", *(f"{count:,}" for count in COUNTS)], rows())


def commands(work: Workload) -> None:
    tables, image = [first_rows(work, 100), work.paper_size()[0]], next(work.files("512 px PNG", 1).iterdir())

    def rows() -> Iterator[list[str]]:
        yield ["decoding", *(duration(decoding(load_dataset(table).images)) for table in tables)]
        for method in work.methods or ["ccm"]:
            for request in REQUESTS:
                yield [f"`{request}`, `{method}`", *(duration(seconds(request, method, table)) for table in tables)]
            sets = [load_dataset(table) for table in tables]
            fits = (
                best_seconds(lambda d=d, m=method: ccm_gpu.make_classifier(m).fit(d.images, d.labels), 1) for d in sets
            )
            yield [f"`fit` in Python, `{method}`", *map(duration, fits)]

    def seconds(request: str, method: str, table: Path) -> float:
        values = {"DATA": table, "MODEL": trained(work, method, table), "IMAGE": image}
        words = [values.get(word, word) for word in request.split()] + [f"method={method}"] * ("MODEL" not in request)
        with tempfile.TemporaryDirectory() as folder:
            return measure(*CCM_GPU, *words, "--out", f"{folder}/out.png").seconds

    print_table(["whole process", "100 images", f"{work.size:,} images"], rows())
