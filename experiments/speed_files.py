"""`predict` on full-size DICOM files. DATA is UNIFESP's labels.csv, whose images are enlarged and given noise.

speed: against decoding alone, and against the same pictures as small PNG files.
drafts: how far the results for JPEG 2000 lie from those for the same pixels uncompressed. This takes some minutes.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import torch
from common import best_seconds, duration, parse, print_table
from PIL import Image
from pydicom.encaps import get_frame
from workload import write_dicom

import ccm_gpu
from ccm_gpu.classifier.estimator import ImageClassifier
from ccm_gpu.data.datasets.dataset import Dataset, load_dataset
from ccm_gpu.runtime.threads import parallel_for, parallel_map

SIDE = 2500
NOISE = 12 / 4095  # A detector's noise is most of what a lossless file holds, and so of the time to decode it.
N_TIMED, N_ROUNDS = 16, 5


def write_files(sources: Sequence[Path], folder: Path) -> tuple[list[Path], ...]:
    """Each picture as a 512 px PNG file, and at full size as uncompressed and as lossless JPEG 2000 DICOM."""
    noise = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32) * NOISE

    def write(number: int) -> tuple[Path, ...]:
        small, plain, compressed = (folder / f"{number}.{end}" for end in ("png", "dcm", "j2k.dcm"))
        image = Image.open(sources[number]).convert("L")
        image.save(small)
        size = [round(length * SIDE / max(image.size)) for length in image.size]
        pixels = np.asarray(image.convert("F").resize(size, Image.Resampling.BICUBIC)) / 255
        pixels = (pixels + noise[: size[1], : size[0]]).clip(0, 1)
        write_dicom(plain, pixels)
        write_dicom(compressed, pixels, compressed=True)
        return small, plain, compressed

    return tuple(map(list, zip(*parallel_map(write, range(len(sources))), strict=True)))


def decode_whole(path: Path) -> np.ndarray:
    return imagecodecs.jpeg2k_decode(get_frame(pydicom.dcmread(path).PixelData, 0, number_of_frames=1))


def trained(data: Dataset, every: int) -> tuple[ImageClassifier, list]:
    """The default method, on some of the images outside fold 0, and the images of that fold."""
    is_test = [fold == "0" for fold in data.folds or ()]
    training = data.subset([row for row, test in enumerate(is_test) if not test][::every])
    model = ccm_gpu.make_classifier().fit(training.images, training.labels, training.patients.ids)
    return model, [image for image, test in zip(data.images, is_test, strict=True) if test]


def speed(data: Dataset, folder: Path) -> None:
    model, images = trained(data, every=4)
    small, plain, compressed = write_files(images[:N_TIMED], folder)

    def each(files: list[Path]) -> float:
        return best_seconds(lambda: model.predict(files), 1) / len(files)

    # The kinds take turns, so that a slow moment of the machine does not fall on one alone.
    rounds = [(each(small * 8), each(plain * 8), each(compressed * 2)) for _ in range(N_ROUNDS)]
    png, uncompressed, drafted = map(min, zip(*rounds, strict=True))
    whole = best_seconds(lambda: parallel_for(decode_whole, compressed), 1) / N_TIMED
    rows = [
        ("lossless JPEG 2000", drafted, "only decoding it whole", whole, f"{whole / drafted:.1f}x as fast"),
        ("uncompressed", uncompressed, "the same pictures as 512 px PNG", png, f"{uncompressed / png:.2f}x the time"),
    ]
    print_table(
        [f"`predict` on {SIDE:,} px DICOM, {torch.get_num_threads()} threads", "an image", "against", "ratio"],
        ([kind, duration(own), f"{peer}: {duration(other)}", ratio] for kind, own, peer, other, ratio in rows),
    )


def drafts(data: Dataset, folder: Path) -> None:
    model, images = trained(data, every=1)
    whole, drafted = map(model.predict_proba, write_files(images, folder)[1:])
    moved = np.abs(whole - drafted).max(1)
    n_changed = int((whole.argmax(1) != drafted.argmax(1)).sum())
    print_table(
        ["images", "labels changed", "probabilities moved by over 0.02", "the median move", "the largest"],
        [[len(images), n_changed, int((moved > 0.02).sum()), f"{np.median(moved):.4f}", f"{moved.max():.3f}"]],
    )


if __name__ == "__main__":
    tables = {"speed": speed, "drafts": drafts}
    arguments, _ = parse(__doc__, tables)
    with tempfile.TemporaryDirectory() as scratch:
        tables[arguments.table](load_dataset(arguments.data), Path(scratch))
