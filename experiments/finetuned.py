"""The peer of a cross-validation: DINOv2, fine-tuned on the exposed field, on the same folds.

    ccm-gpu crossval DATA --out runs/fusion
    python experiments/finetuned.py runs/fusion DATA --out runs/finetuned
    ccm-gpu compare runs/fusion runs/finetuned

Labels, folds and groups come from RUN's predictions.csv, and DATA only supplies the images. It is slow without a GPU.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import kornia.augmentation as augmentation
import torch
import transformers
from torch import Tensor
from torch.nn import functional

from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.datasets.listing import Selection
from ccm_gpu.data.datasets.tables import read_table
from ccm_gpu.data.faults import reading
from ccm_gpu.data.images.reader import ImageSource, load_scaled
from ccm_gpu.data.output import printable, unguard, write_csv
from ccm_gpu.errors import UserError, require
from ccm_gpu.features.cues.pretrained.network import refusing
from ccm_gpu.features.cues.pretrained.network_input import IMAGENET_MEAN, IMAGENET_STD, network_input
from ccm_gpu.ops.backend import resolve_device
from ccm_gpu.ops.canvas import pack, stretch, to_unit_range
from ccm_gpu.ops.dense.field import exposed_fields
from ccm_gpu.ops.setia.words import to_bytes
from ccm_gpu.runtime.threads import parallel_map

IMAGE_SIZE = 512  # the field is found at the size at which the cues find it
BATCH_SIZE = 48
LABEL_SMOOTHING = 0.1


class Row(NamedTuple):
    path: str
    predicted: str
    confidence: str
    label: str
    fold: str
    group: str


def parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, metavar="RUN", help="a finished crossval of DATA, with one target")
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--out", type=Path, required=True, metavar="PEER_RUN")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--learning-rate", type=float, default=2.5e-5)
    parser.add_argument("--backbone", default="facebook/dinov2-small", metavar="ID_OR_FOLDER")
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--label", action="append", default=[], help="as given to crossval")
    parser.add_argument("--path-column", help="as given to crossval")
    parser.add_argument("--images", type=Path, help="as given to crossval")
    return parser.parse_args(words)


def read_rows(run: Path) -> list[Row]:
    file = run / "predictions.csv"
    with reading(file, "is no table of predictions; give the folder of a finished crossval"):
        expected = f"the columns {', '.join(Row._fields)}"
        table = read_table(file, set(Row._fields).issubset, expected, "give a crossval of one target")
        indices = [*map(table.columns.index, Row._fields)]
        rows = [Row(*(unguard(cells[index]) for index in indices)) for _, cells in table.rows]
        require(any(row.label and row.fold for row in rows), "has no labelled image in a fold")
    return rows


def find_images(rows: list[Row], options: argparse.Namespace) -> list[ImageSource]:
    selection = Selection(labels=tuple(options.label), path_column=options.path_column, images=options.images)
    data = load_dataset(options.data, selection)
    images = dict(zip(map(printable, data.names), data.images, strict=True))
    for row in rows:
        require(row.path in images, f"{options.data}: lacks {row.path}; give the DATA of {options.run}")
    return [images[row.path] for row in rows]


def exposed_field(image: ImageSource, side: int) -> Tensor:
    canvas, sizes = pack([load_scaled(image, IMAGE_SIZE)])
    return to_bytes(exposed_fields(stretch(canvas), sizes, side))


def training_rows(rows: list[Row], fold: str) -> list[int]:
    """The labelled rows of the other folds that share no group with this one."""
    scored_groups = {row.group for row in rows if row.fold == fold and row.group}
    return [n for n, row in enumerate(rows) if row.label and row.fold != fold and row.group not in scored_groups]


def augmentations() -> torch.nn.Module:
    return torch.nn.Sequential(
        augmentation.RandomAffine(degrees=15, translate=(0.08, 0.08), scale=(0.85, 1.2), p=1),
        augmentation.RandomHorizontalFlip(),
        augmentation.RandomGamma(gamma=(0.7, 1.4), p=1),
        augmentation.RandomRotation90(times=(1, 3), p=0.25),
        augmentation.RandomInvert(p=0.15),
    )


def logits(network: Any, pictures: Tensor) -> Tensor:
    with torch.autocast(pictures.device.type, torch.bfloat16, enabled=pictures.is_cuda):
        return network(pixel_values=network_input(pictures, IMAGENET_MEAN, IMAGENET_STD)).logits.float()


def fine_tuned(pictures: Tensor, targets: Tensor, options: argparse.Namespace) -> Any:
    torch.manual_seed(options.seed)
    class_sizes = targets.bincount()
    with refusing(options.backbone, "cannot be loaded as a backbone"):
        network: Any = transformers.AutoModelForImageClassification.from_pretrained(
            options.backbone,
            num_labels=len(class_sizes),
            ignore_mismatched_sizes=True,
            use_safetensors=True,
            trust_remote_code=False,
        )
    network.to(pictures.device).train()
    optimiser, augment = torch.optim.AdamW(network.parameters(), options.learning_rate), augmentations()
    chances = class_sizes[targets].rsqrt()  # so a class is drawn by the root of its size
    for _ in range(options.epochs):
        for batch in torch.multinomial(chances, len(targets), replacement=True).split(BATCH_SIZE):
            scores = logits(network, augment(to_unit_range(pictures[batch])))
            optimiser.zero_grad()
            functional.cross_entropy(scores, targets[batch], label_smoothing=LABEL_SMOOTHING).backward()
            optimiser.step()
    return network.eval()


def cross_validated(rows: list[Row], pictures: Tensor, options: argparse.Namespace) -> list[Row]:
    """The rows with the peer's predictions. One that lies in no fold gets none."""
    results = [row._replace(predicted="", confidence="") for row in rows]
    for fold in sorted({row.fold for row in rows} - {""}):
        training, scored = training_rows(rows, fold), [n for n, row in enumerate(rows) if row.fold == fold]
        classes = sorted({rows[n].label for n in training})
        require(len(classes) > 1, f"fold {fold} leaves fewer than two classes to train on")
        print(f"Fold {fold}: training on {len(training):,} images", file=sys.stderr)
        targets = torch.tensor([classes.index(rows[n].label) for n in training], device=pictures.device)
        network = fine_tuned(pictures[training], targets, options)
        with torch.no_grad():
            scores = torch.cat([logits(network, to_unit_range(part)) for part in pictures[scored].split(BATCH_SIZE)])
        confidences, best = scores.softmax(1).max(1)
        for n, confidence, number in zip(scored, confidences.tolist(), best.tolist(), strict=True):
            results[n] = rows[n]._replace(predicted=classes[number], confidence=f"{confidence:.4f}")
    return results


def run(options: argparse.Namespace) -> None:
    out = options.out
    require(not out.exists() or (out.is_dir() and not any(out.iterdir())), f"{out}: is in use; choose another --out")
    device, rows = resolve_device(options.device), read_rows(options.run)
    images = find_images(rows, options)
    out.mkdir(parents=True, exist_ok=True)  # before the long part, in case it fails
    pictures = torch.cat(list(parallel_map(lambda image: exposed_field(image, options.side), images)))
    rows = cross_validated(rows, pictures.to(device), options)

    errors = [row.predicted != row.label for row in rows if row.label and row.fold]
    metrics = {"method": "finetuned", "error_rate": sum(errors) / len(errors), "n_images": len(errors)}
    write_csv(out / "predictions.csv", Row._fields, rows)
    (out / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")
    print(f"error {metrics['error_rate']:.1%} on {len(errors):,} images")


def main(words: Sequence[str] | None = None) -> None:
    transformers.logging.set_verbosity_error()  # it would list the new classifier's weights for every fold
    transformers.logging.disable_progress_bar()
    try:
        run(parse(words))
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
