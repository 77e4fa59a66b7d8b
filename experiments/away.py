"""A method away from home. DATA is the folder that holds unifesp, strangers and regions, each with its tables.

poses: UNIFESP's folds, with the test images in each of the eight poses.
labels: chests against their mirror twins, and upright against upside-down chests.
familiarity: what is marked unfamiliar when strangers, noise, text or body parts were never trained on.
transfer: from each hospital of `regions` to the other, without and with --unlabelled.
harm: unlabelled images that could mislead, on UNIFESP's folds.
time: predicting with and without the search for poses.
all: each of these.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from common import best_seconds, parse, print_table
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter
from sklearn.cluster import KMeans

import ccm_gpu
from ccm_gpu.classifier.model import Assessment, Model
from ccm_gpu.classifier.training import train
from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.datasets.listing import Selection
from ccm_gpu.features.copies import find_originals
from ccm_gpu.features.extractor import Described
from ccm_gpu.features.poses import N_POSES, pose_name
from ccm_gpu.learning.labels import Labels
from ccm_gpu.learning.splits import linked_groups
from ccm_gpu.ops.backend import resolve_device
from ccm_gpu.runtime.cache import CacheSettings, DiskCache

UNSEEN = ("knee", "cervical_spine", "pelvis", "hand", "shoulder")
TARGET_ERROR = 0.02


def posed(image: Path, pose: int) -> np.ndarray:
    pixels = np.rot90(np.asarray(Image.open(image).convert("L")), pose)
    return 255 - pixels if pose >= 4 else pixels.copy()


def without_markers(pixels: np.ndarray) -> np.ndarray:
    """The middle 60% of each side."""
    top, left = (round(side / 5) for side in pixels.shape)
    return pixels[top:-top, left:-left]


def noise_and_text() -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for blur in (0, 1, 3, 8) * 4:
        noise = gaussian_filter(rng.random((400, 512)), blur)
        yield (255 * (noise - noise.min()) / np.ptp(noise)).astype(np.uint8)
    for size, paper in [(size, paper) for size in (10, 14, 22, 40) for paper in (0, 255)] * 2:
        page = Image.new("L", (512, 440), paper)
        lines = ["".join(rng.choice([*"abcdefghijklm nop ABC 0123 "], rng.integers(8, 70))) for _ in range(30)]
        text = "\n".join(lines[: rng.integers(2, 30)])
        ImageDraw.Draw(page).text((10, 10), text, fill=255 - paper, font=ImageFont.load_default(size))
        yield np.asarray(page)


class Images:
    """Labelled images, described once."""

    def __init__(self, described: Described, labels: Sequence, patients: Sequence, folds: Sequence = ()) -> None:
        self.described, self.labels, self.folds = described, np.array(labels), np.array(folds)
        self.groups = linked_groups(find_originals(described.identity), patients)

    def part(self, chosen: np.ndarray) -> Described:
        return self.described.subset(torch.tensor(chosen.nonzero()[0]))


def predicted(model: Model, assessment: Assessment) -> np.ndarray:
    return np.array(model.targets[0].classes)[assessment.scores[0].argmax(1)]


def share(parts: Sequence) -> str:
    return f"{np.concatenate([*map(np.asarray, parts)]).mean():.1%}"


class Study:
    def __init__(self, folder: Path, method: str, device: str, n_folds: int, n_posed_folds: int) -> None:
        self.folder, self.method = folder, ccm_gpu.make_classifier(method).method.pinned()
        self.read, self.cache = self.method.reader(resolve_device(device)), DiskCache(CacheSettings(), "")
        self.data = load_dataset(folder / "unifesp/labels.csv")
        self.folds, self.n_posed_folds, self._models = sorted(set(self.data.folds))[:n_folds], n_posed_folds, {}

    @cached_property
    def home(self) -> Images:
        return Images(self.read(self.data.images), self.data.labels, self.data.patients.ids, self.data.folds)

    @cached_property
    def strangers(self) -> Described:
        return self.read(load_dataset(self.folder / "strangers/labels.csv", Selection(labels=("modality",))).images)

    def fit(self, images: Images, chosen: np.ndarray, unlabelled: Described | None = None) -> Model:
        labels = Labels.of("label", [[label] for label in images.labels[chosen].tolist()], is_set=False)
        groups = images.groups[torch.tensor(chosen)]
        return train(self.method, images.part(chosen), [labels], groups, self.cache, unlabelled).compacted()

    def model(self, fold: str) -> Model:
        if fold not in self._models:
            self._models[fold] = self.fit(self.home, self.home.folds != fold)
        return self._models[fold]

    def poses(self) -> None:
        def row(pose: int, folds: Sequence[str]) -> list[object]:
            wrong, named = [], []
            for fold in folds:
                is_test, model = self.home.folds == fold, self.model(fold)
                files = [self.data.images[row] for row in is_test.nonzero()[0]]
                images = model.reader([posed(file, pose) for file in files]) if pose else self.home.part(is_test)
                assessment = model.assess(images)
                wrong.append(predicted(model, assessment) != self.home.labels[is_test])
                named.append(assessment.poses == pose)
            return [pose_name(pose) or "as stored", sum(map(len, wrong)), share(wrong), share(named)]

        cases = [(0, self.folds)] * (self.n_posed_folds < len(self.folds))
        cases += [(pose, self.folds[: self.n_posed_folds]) for pose in range(N_POSES)]
        print_table(["test images", "number", "error", "pose named rightly"], (row(*case) for case in cases))

    def labels(self) -> None:
        def row(name: str, change: object) -> list[object]:
            twins = self.read([np.ascontiguousarray(change(image)) for image in originals])
            pairs = as_stored.joined(twins)
            patients, folds = ([own[row] for row in frontal] * 2 for own in (self.data.patients.ids, self.data.folds))
            images, wrong = Images(pairs, ["as stored"] * len(frontal) + [name] * len(frontal), patients, folds), []
            for fold in self.folds:
                model, is_test = self.fit(images, images.folds != fold), images.folds == fold
                wrong.append(predicted(model, model.assess(images.part(is_test))) != images.labels[is_test])
            return [name, sum(map(len, wrong)), share(wrong)]

        # The views are model-labelled: the smaller of two clusters holds the lateral ones, which face either way.
        is_chest = self.home.labels == "chest"
        vectors = self.model(self.folds[0]).vectors(self.home.part(is_chest))
        clusters = KMeans(2, n_init=5, random_state=0).fit_predict(vectors)
        frontal = is_chest.nonzero()[0][clusters == np.bincount(clusters).argmax()]
        originals = [without_markers(posed(self.data.images[row], 0)) for row in frontal]
        as_stored = self.read(originals)
        changes = {"mirrored": np.fliplr, "upside down": partial(np.rot90, k=2)}
        print_table(["frontal chests, as stored or", "number", "error"], (row(*change) for change in changes.items()))

    def familiarity(self) -> None:
        def row(left_out: Sequence[str], sets: dict[str, Described]) -> Iterator[list[object]]:
            is_known = ~np.isin(self.home.labels, left_out)
            marked = {name: [] for name in ("other folds' images", *sets)}
            for fold in self.folds:
                model = self.fit(self.home, is_known & (self.home.folds != fold))
                own = {"other folds' images": self.home.part(is_known & (self.home.folds == fold))}
                for name, images in (own | sets).items():
                    marked[name].append(model.assess(images).unfamiliar)
            return ([", ".join(left_out), name, share(parts)] for name, parts in marked.items())

        odd = {"strangers": self.strangers, "noise and text": self.read([*noise_and_text()])}
        unseen = {"those five parts": self.home.part(np.isin(self.home.labels, UNSEEN))}
        rows = [*row(["others"], odd), *row(["others", *UNSEEN], unseen)]
        print_table(["trained without", "test images", "marked unfamiliar"], rows)

    def transfer(self) -> None:
        def region(name: str) -> Images:
            data = load_dataset(self.folder / f"regions/{name}.csv")
            at_home = {image.resolve(): row for row, image in enumerate(self.data.images)}
            rows = [at_home.get(image.resolve()) for image in data.images]
            described = self.read(data.images) if None in rows else self.home.described.subset(torch.tensor(rows))
            return Images(described, data.labels, data.patients.ids)

        def row(source: str, target: str, adapts: bool) -> list[object]:
            training, test = sets[source], sets[target]
            model = self.fit(training, np.ones(len(training.labels), bool), test.described if adapts else None)
            assessment, (learned,) = model.assess(test.described), model.targets
            is_sure = learned.verdict(assessment.scores[0]).confidence >= learned.calibration.threshold(TARGET_ERROR)
            wrong, passes = predicted(model, assessment) != test.labels, (is_sure & ~assessment.unfamiliar).numpy()
            figures = [wrong], [assessment.unfamiliar], [passes]
            of_passed = f"{wrong[passes].sum()} of {passes.sum()}"
            return [source, target, "yes" if adapts else "no", *map(share, figures), of_passed]

        sets = {name: region(name) for name in ("unifesp", "fracatlas")}
        rows = (row(*pair, adapts) for pair in (list(sets), list(sets)[::-1]) for adapts in (False, True))
        print_table(["trained on", "tested on", "adapted", "error", "unfamiliar", "passed", "wrong among those"], rows)

    def harm(self) -> None:
        def row(name: str, choose: object) -> list[object]:
            wrong = []
            for fold in self.folds:
                is_test = self.home.folds == fold
                model = self.fit(self.home, ~is_test, choose(is_test)) if choose else self.model(fold)
                wrong.append(predicted(model, model.assess(self.home.part(is_test))) != self.home.labels[is_test])
            return [name, sum(map(len, wrong)), share(wrong)]

        def with_strangers(is_test: np.ndarray) -> Described:
            return self.home.part(is_test).joined(self.strangers.subset(torch.arange(is_test.sum() // 2)))

        cases = {
            "none": None,
            "the test images": self.home.part,
            "their chests alone": lambda is_test: self.home.part(is_test & (self.home.labels == "chest")),
            "their knees alone": lambda is_test: self.home.part(is_test & (self.home.labels == "knee")),
            "the test images, and half as many strangers": with_strangers,
        }
        print_table(["unlabelled images", "test images", "error"], (row(*case) for case in cases.items()))

    def time(self) -> None:
        model = self.model(self.folds[0])
        files = [self.data.images[row] for row in (self.home.folds == self.folds[0]).nonzero()[0]]
        plain = replace(model, pose_finder=None, describers={cue: model.describers[cue] for cue in model.encoders})
        seconds = [best_seconds(lambda one=one: one.assess(one.reader(files))) for one in (model, plain)]
        print_table(["time with the search for poses, against without"], [[f"{seconds[0] / seconds[1]:.2f}x"]])


if __name__ == "__main__":
    tables = ("poses", "labels", "familiarity", "transfer", "harm", "time")
    arguments, more_tables = parse(
        __doc__,
        (*tables, "all"),
        method={"default": "fusion"},
        device={"default": "auto"},
        folds={"type": int, "default": 5, "help": "test on only so many of the five folds"},
        posed={"type": int, "default": 5, "help": "and on only so many in the seven other poses"},
    )
    study = Study(arguments.data, arguments.method, arguments.device, arguments.folds, arguments.posed)
    for table in tables if arguments.table == "all" else (arguments.table, *more_tables):
        getattr(study, table)()
