"""The error on transformed test images, for models that saw only untransformed ones. DATA needs a fold column."""

import argparse
from pathlib import Path

import numpy as np
from common import print_table
from PIL import Image

import ccm_gpu
from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.runtime.threads import parallel_map

METHODS = ("ccm", "ccm_lbp", "ccm_virtual", "ccm_rotation", "ccm_scale", "fusion")


def zoomed(image: Image.Image, factor: float) -> Image.Image:
    """Zoom about the centre and keep the frame, since a mere change of size is undone when an image is read."""
    (width, height), large = image.size, image.resize([round(side * factor) for side in image.size])
    left, top = (large.width - width) // 2, (large.height - height) // 2
    return large.crop((left, top, left + width, top + height))


TRANSFORMS = {
    "none": lambda image: image,
    "brightness +0.2, clipped": lambda image: image.point(lambda grey: min(grey + 51, 255)),
    "gamma 0.5": lambda image: image.point(lambda grey: round(255 * (grey / 255) ** 0.5)),
    "gamma 2": lambda image: image.point(lambda grey: round(255 * (grey / 255) ** 2)),
    "turn 90": lambda image: image.rotate(90, expand=True),
    "turn 30": lambda image: image.rotate(30, Image.Resampling.BICUBIC),
    "zoom 0.7": lambda image: zoomed(image, 0.7),
    "zoom 1.4": lambda image: zoomed(image, 1.4),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    arguments = parser.parse_args()
    data = load_dataset(arguments.data)
    labels, folds = np.array(data.labels), np.array(data.folds)
    images = [Image.fromarray((ccm_gpu.read_image(image) * 255).round().byte().numpy()) for image in data.images]

    def row(method: str) -> list[str]:
        errors = np.zeros(len(TRANSFORMS))
        for fold in np.unique(folds):
            training, test = data.subset(np.flatnonzero(folds != fold)), np.flatnonzero(folds == fold)
            model = ccm_gpu.make_classifier(method).fit(training.images, training.labels, training.patients.ids)
            for number, transform in enumerate(TRANSFORMS.values()):
                changed = map(np.array, parallel_map(transform, [images[row] for row in test]))
                errors[number] += (model.predict(changed) != labels[test]).sum()
        return [f"`{method}`", *(f"{share:.1%}" for share in errors / len(labels))]

    print_table(["method", *TRANSFORMS], map(row, arguments.methods))


if __name__ == "__main__":
    main()
