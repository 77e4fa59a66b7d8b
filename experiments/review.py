"""How well and how fast a review goes, with DATA's own labels standing in for a person's answers.

labelling: audit the images without their labels, then answer the queue ten at a time.
cleaning: change a tenth of the labels, audit them, then answer the queue ten at a time.
speed: time the page in Chromium on --size images, which are DATA's audited vectors repeated with noise.
"""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path

import torch
from common import CCM_GPU, duration, parse, print_table

import ccm_gpu
from ccm_gpu import cli
from ccm_gpu.curation.active.risk import Estimate
from ccm_gpu.curation.archive import ARCHIVE_FILE, Archive, Audited
from ccm_gpu.data.datasets.dataset import Column, Dataset, load_dataset
from ccm_gpu.data.output import write_csv
from ccm_gpu.review.log import ANSWERS_FILE

AT_ONCE, CHANGED = 10, 0.1
IMAGES_A_CLASS, N_TIMED_ANSWERS = 300, 10


def audited(data: Dataset, labels: list[str | None] | None, run: Path, words: list[str]) -> Path:
    """Audit DATA's images with other labels or with none, unless `run` holds that audit already."""
    if not (run / ARCHIVE_FILE).exists():
        columns = {"path": data.images} | ({"label": labels, "patient": data.patients.ids} if labels else {})
        write_csv(run.with_suffix(".csv"), list(columns), zip(*columns.values(), strict=True))
        with redirect_stdout(sys.stderr):
            if cli.main(["audit", str(run.with_suffix(".csv")), "--out", str(run), *words]):
                sys.exit(1)
    return run


def answered(
    run: Path, data: Dataset, counts: list[int], ask: Callable[[ccm_gpu.Review, int], list[str]]
) -> Iterator[ccm_gpu.Review]:
    """A new review, each time that it has one of these numbers of answers."""
    (run / ANSWERS_FILE).unlink(missing_ok=True)
    review, truth = ccm_gpu.Review(run), dict(zip(map(str, data.images), data.labels, strict=True))
    for done in range(0, counts[-1] + 1, AT_ONCE):
        if done in counts:
            yield review
        if done < counts[-1]:
            review.answer({path: truth[path] for path in ask(review, done)})


def from_queue(review: ccm_gpu.Review, done: int) -> list[str]:
    return review.queue(AT_ONCE)


def n_wrong(labels: dict[str, str | None], data: Dataset) -> int:
    return sum(labels[str(path)] != label for path, label in zip(data.images, data.labels, strict=True))


def with_range(estimate: Estimate | None) -> str:
    return "{} ({} to {})".format(*estimate) if estimate else "none yet"


def labelling(data: Dataset, folder: Path, words: list[str], size: int) -> None:
    run, counts, n = audited(data, None, folder / "unlabelled", words), [50, 100, 200, 400], len(data.images)
    shuffled = random.Random(0).sample([*map(str, data.images)], n)
    at_random = answered(run, data, counts, lambda _, done: shuffled[done : done + AT_ONCE])
    baseline = [n_wrong(review.labels(), data) for review in at_random]

    def row(count: int, review: ccm_gpu.Review, wrong_at_random: int) -> list[object]:
        wrong, estimate = n_wrong(review.labels(), data), review.errors_left()["suggestions"]
        return [count, f"{wrong / n:.1%}", f"{wrong_at_random / n:.1%}", wrong, with_range(estimate)]

    print_table(
        ["answers", "error", "error with random images", "wrong suggestions left", "estimate"],
        map(row, counts, answered(run, data, counts, from_queue), baseline),
    )


def cleaning(data: Dataset, folder: Path, words: list[str], size: int) -> None:
    rng, labels, classes = random.Random(0), [*data.labels], sorted(set(filter(None, data.labels)))
    for row in rng.sample(range(len(labels)), round(CHANGED * len(labels))):
        labels[row] = rng.choice([label for label in classes if label != labels[row]])
    run, counts = audited(data, labels, folder / "changed", words), [0, 50, 100, 150, 200, 300]
    changed = {str(path) for path, old, new in zip(data.images, data.labels, labels, strict=True) if old != new}

    def row_of(count: int, review: ccm_gpu.Review) -> list[object]:
        left = changed.intersection(review.queue(len(labels)))
        return [count, len(left), with_range(review.errors_left()["labels"])]

    print_table(
        ["answers", "changed labels left", "estimate"], map(row_of, counts, answered(run, data, counts, from_queue))
    )


def enlarged(small: Archive, run: Path, size: int) -> Path:
    """An audit of `size` links to the images, in classes of random neighbourhoods, with 5% changed and 5% empty."""
    if (run / ARCHIVE_FILE).exists():
        return run
    torch.manual_seed(0)
    rows, n_classes = torch.arange(size) % len(small.paths), max(size // IMAGES_A_CLASS, 2)
    vectors = small.vectors[rows].float()
    vectors += 0.5 * vectors.std(0) * torch.randn_like(vectors)
    classes = (vectors @ vectors[torch.randperm(size)[:n_classes]].T).argmax(1)
    lots = torch.rand(size)
    given = torch.where(lots < 0.05, torch.randint(n_classes, (size,)), classes)
    cells = [None if lot > 0.95 else f"class {label}" for label, lot in zip(given.tolist(), lots, strict=True)]
    suspicion = [cell and (0.9 if lot < 0.05 else 0.005) for cell, lot in zip(cells, lots, strict=True)]
    (run / "images").mkdir(parents=True)
    paths = [run / f"images/{number}" for number in range(size)]
    for path, row in zip(paths, rows.tolist(), strict=True):
        path.symlink_to(small.paths[row])
    target = Audited(Column(cells), [f"class {label}" for label in classes.tolist()], suspicion, [], [])
    Archive([*map(str, paths)], vectors.half(), torch.arange(size), {"label": target}, []).save(run)
    return run


# Several answers in a row, so that most arrive while the server is learning. Returns the seconds from each key to the
# mark of a saved answer, and from the last key to the end of the update that follows.
TIME_ANSWERS = """async (count) => {
  const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
  const saved = [];
  let start;
  const when = async (test) => {
    while (!test()) await pause(2);
    return (performance.now() - start) / 1000;
  };
  while (saved.length < count) {
    await pause(300);
    const card = grid.current;
    start = performance.now();
    grid.node.dispatchEvent(new KeyboardEvent("keydown", { key: "1", bubbles: true }));
    saved.push(await when(() => card.node.matches(".settled")));
  }
  return [saved, await when(() => !document.body.matches(".learning"))];
}"""


def speed(data: Dataset, folder: Path, words: list[str], size: int) -> None:
    from playwright.sync_api import sync_playwright

    run = enlarged(Archive.load(audited(data, None, folder / "unlabelled", words)), folder / str(size), size)
    (run / ANSWERS_FILE).unlink(missing_ok=True)
    start = time.perf_counter()
    with subprocess.Popen([*CCM_GPU, "review", str(run)], stdout=subprocess.PIPE, text=True) as server:
        try:
            address, ready = server.stdout.readline().strip(), time.perf_counter() - start
            with sync_playwright() as driver:
                page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
                start = time.perf_counter()
                page.goto(address)
                page.wait_for_function(
                    "() => grid.cards.length && !document.querySelector('.card .frame:not(:has(img))')"
                )
                opened = time.perf_counter() - start
                saved, learned = page.evaluate(TIME_ANSWERS, N_TIMED_ANSWERS)
            peak = Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        finally:
            server.kill()
    times = [ready, opened, max(saved), learned]
    print_table(
        ["images", "the address is printed", "the page opens", "an answer is confirmed", "and learned from", "memory"],
        [[f"{size:,}", *map(duration, times), f"{int(peak) / 1e6:.1f} GB"]],
    )


if __name__ == "__main__":
    tables = {"labelling": labelling, "cleaning": cleaning, "speed": speed}
    arguments, passed_on = parse(
        __doc__,
        tables,
        size={"type": int, "default": 10_000},
        keep={"type": Path, "metavar": "FOLDER", "help": "keep the audits there, and use those that it has"},
    )
    with tempfile.TemporaryDirectory() as scratch:
        kept = (arguments.keep or Path(scratch)).resolve()
        kept.mkdir(parents=True, exist_ok=True)
        tables[arguments.table](load_dataset(arguments.data), kept, passed_on, arguments.size)
