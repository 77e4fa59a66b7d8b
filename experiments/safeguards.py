"""How well the guards against falsely low errors work. DATA is UNIFESP's labels.csv.

copies: how many copies of each kind are found, and how many distinct chests are linked.
copies_at_scale: the search among 9,000 and 90,000 images.
review: how often review.target_error=0.02 holds on the other patients, over 20 training sets.
"""

import io
import time
from collections.abc import Callable

import numpy as np
import torch
from common import duration, parse, print_table
from PIL import Image, ImageOps
from torch.nn import functional

import ccm_gpu
from ccm_gpu.data.datasets.dataset import Dataset, load_dataset
from ccm_gpu.features.copies import find_originals, first_equal
from ccm_gpu.features.extractor import Reader
from ccm_gpu.runtime.rows import Rows

CPU = torch.device("cpu")
TARGET, N_TRIALS = 0.02, 20
rng = np.random.default_rng(0)


def as_jpeg(image: Image.Image, quality: int = 80) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def scaled(image: Image.Image, factor: float) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)))


def windowed(image: Image.Image, low: float, high: float, gamma: float = 1) -> Image.Image:
    return image.point(lambda value: round(255 * np.clip((value - low) / max(high - low, 1), 0, 1) ** gamma))


COPIES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG at quality 30 to 70": lambda x: as_jpeg(x, int(rng.integers(30, 70))),
    "scaled to 25 to 50%": lambda x: as_jpeg(scaled(x, rng.uniform(0.25, 0.5))),
    "squeezed to 224 px square": lambda x: as_jpeg(x.resize((224, 224), Image.Resampling.NEAREST)),
    "gamma 0.5 or 2": lambda x: as_jpeg(windowed(x, 0, 255, rng.choice([0.5, 2]))),
    "a window of 50 to 85% of the range, scaled to 70%": lambda x: as_jpeg(
        windowed(scaled(x, 0.7), rng.uniform(20, 60), rng.uniform(190, 235))
    ),
    "the darkest and brightest tenth clipped": lambda x: as_jpeg(windowed(x, *np.percentile(x, [10, 90]))),
    "histogram equalised": lambda x: as_jpeg(ImageOps.equalize(x)),
}


def identity_of(images: list) -> dict[str, torch.Tensor]:
    return Reader({}, 512, CPU)(images).identity.arrays


def joined(*identities: dict[str, torch.Tensor]) -> Rows:
    return Rows({name: torch.cat([one[name] for one in identities]) for name in identities[0]}, CPU)


def copies_of(data: Dataset, kind: str) -> dict[str, torch.Tensor]:
    return identity_of([np.asarray(COPIES[kind](Image.open(path).convert("L"))) for path in data.images])


def copies(data: Dataset) -> None:
    own, n_images = identity_of(data.images), len(data.images)
    chests = torch.tensor([label == "chest" for label in data.labels])
    distinct = chests & (first_equal(own["fingerprints"].numpy()) == torch.arange(n_images))

    def row(kind: str) -> list[str]:
        originals = find_originals(joined(own, copies_of(data, kind)))
        found = originals[:n_images] == originals[n_images:]
        linked = originals[:n_images][distinct].bincount()
        return [kind, f"{found.float().mean():.1%}", f"{linked[linked > 1].sum()} of {distinct.sum()}"]

    print_table(["copy", "found", "distinct chests linked"], map(row, COPIES))


def copies_at_scale(data: Dataset) -> None:
    """The crowd is made of slightly warped sketches, which are far more alike than an archive's images."""
    own, copied = identity_of(data.images), copies_of(data, "a window of 50 to 85% of the range, scaled to 70%")
    sketches, n_images = own["sketches"][:, None].float(), len(data.images)

    def warped() -> dict[str, torch.Tensor]:
        maps = torch.eye(2, 3) + torch.from_numpy(rng.normal(0, 0.08, (n_images, 2, 3))).float()
        grid = functional.affine_grid(maps, list(sketches.shape), align_corners=False)
        moved = functional.grid_sample(sketches, grid, padding_mode="border", align_corners=False)
        return {
            "sketches": moved[:, 0].round().byte(),
            "fingerprints": torch.tensor(rng.integers(2**62, size=n_images)),
        }

    def row(size: int) -> list[str]:
        crowd = joined(own, copied, *(warped() for _ in range(size // n_images))).subset(torch.arange(size))
        start = time.perf_counter()
        originals = find_originals(crowd)
        found = originals[:n_images] == originals[n_images : 2 * n_images]
        return [f"{size:,}", duration(time.perf_counter() - start), f"{found.float().mean():.1%}"]

    find_originals(joined(own))  # imports the libraries
    print_table(["images", "time", "copies found"], map(row, (9000, 90_000)))


def review(data: Dataset) -> None:
    labels, patients = np.array(data.labels), np.unique(data.patients.ids, return_inverse=True)[1]
    images = [np.asarray(Image.open(path)) for path in data.images]

    def trial(method: str, size: int, seed: int) -> tuple[float, float]:
        order = np.random.default_rng(seed).permutation(patients.max() + 1)[patients].argsort(kind="stable")
        training = order[:size]
        test = np.flatnonzero(~np.isin(patients, patients[training]))
        model = ccm_gpu.make_classifier(method, seed=seed)
        model.fit([images[row] for row in training], labels[training], patients[training])
        probabilities = model.predict_proba([images[row] for row in test])
        passed = probabilities.max(1) >= model.model_.targets[0].calibration.threshold(TARGET)
        wrong = model.classes_[probabilities.argmax(1)] != labels[test]
        return passed.mean(), wrong[passed].sum() / max(passed.sum(), 1)

    def row(method: str, size: int) -> list[object]:
        passed, errors = np.array([trial(method, size, seed) for seed in range(N_TRIALS)]).T
        held = f"{(errors <= TARGET).sum()} of {N_TRIALS}"
        return [f"`{method}`", size, held, f"{errors.max():.1%}", f"{passed.mean():.0%}"]

    rows = (row(method, size) for method, size in (("ccm", 300), ("ccm", 800), ("fusion", 300)))
    print_table(["method", "training images", "target held", "worst error", "mean share passed"], rows)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (copies, copies_at_scale, review)}
    arguments, _ = parse(__doc__, tables)
    tables[arguments.table](load_dataset(arguments.data))
