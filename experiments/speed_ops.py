"""Each op beside its peer: a stock library's routine, or the plain torch version."""

import os
from collections.abc import Callable, Iterator
from unittest import mock

import faiss
import numpy as np
import stock
import torch
from common import best_seconds, duration, print_table
from skimage.filters import gabor
from sklearn.svm import SVC
from workload import Workload

import ccm_gpu
from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.images.reader import load_pixels
from ccm_gpu.features.encoder import FittingEncoder, encode
from ccm_gpu.ops import cooccurrence, intersection_kernel, relational_features, salient_points
from ccm_gpu.ops.canvas import pack, resize_each, stretch
from ccm_gpu.ops.dense.gradients import gradient_descriptors
from ccm_gpu.ops.nctu.gabor import gabor_features
from ccm_gpu.ops.setia.words import nearest_words, to_bytes
from ccm_gpu.runtime.cache import NO_CACHE
from ccm_gpu.runtime.rows import batch_size
from ccm_gpu.runtime.threads import map_on, parallel_map, spans
from ccm_gpu.svm.exact import class_signs, solve_exact

Row = list[str]


def compared(name: str, ours: float, peer_name: str, peer: float) -> Row:
    return [
        name,
        duration(ours),
        peer_name,
        duration(peer),
        f"{peer / ours:,.{0 if peer > 20 * ours else 2 if peer < ours else 1}f}x",
    ]


def ops(work: Workload) -> None:
    tables = [load_dataset(table) for table in work.paper_size()]
    images = list(parallel_map(load_pixels, tables[0].images + tables[1].images))
    method, labels = (
        ccm_gpu.make_classifier("ccm").method,
        torch.tensor(np.unique(tables[0].labels, return_inverse=True)[1]),
    )
    stages, described = method.cues["ccm"].stages(), method.reader(work.device)(images[: len(labels)]).cues["ccm"]
    encoder = FittingEncoder(stages, described, labels, 0, NO_CACHE)

    def rows() -> Iterator[Row]:
        yield from image_ops(images[: 1024 if work.device.type == "cuda" else 256], encoder.states[0]["centres"])
        reader = method.reader(work.device)
        yield nctu(images[:256], work.device)
        if work.device.type == "cuda":
            ours = best_seconds(lambda: encode(stages, encoder.states, reader(images).cues["ccm"]))
            canvas, sizes = pack(images, pin_memory=True)
            upload = best_seconds(canvas.cuda)
            yield compared("10,000 arrays in host memory to matrices", ours, "their upload alone", upload)
            yield compared(
                "the same from one tensor on the GPU",
                resident(canvas.cuda(), sizes, encoder),
                "their upload alone",
                upload,
            )
        yield from kernel_and_solver(encoder.encoding(described).part("vector"), labels)

    print_table(["work", "ours", "peer", "its time", "ratio"], rows())


def resident(canvas: torch.Tensor, sizes: torch.Tensor, encoder: FittingEncoder) -> float:
    def matrices(rows: slice) -> torch.Tensor:
        images = stretch(canvas[rows])
        points, _ = salient_points(images, sizes=sizes[rows])
        descriptors = to_bytes(relational_features(images, points, sizes=sizes[rows]))
        return cooccurrence(points, nearest_words(descriptors, encoder.states[0]["centres"]))

    return best_seconds(
        lambda: [matrices(rows) for rows in spans(len(canvas), batch_size(canvas.device, of_pictures=True))]
    )


def image_ops(images: list[torch.Tensor], centres: torch.Tensor) -> Iterator[Row]:
    """Times are for 1,000 images of 512 px, on all threads, scaled from fewer."""
    device, (canvas, sizes) = centres.device, pack(images)
    canvas = stretch(canvas.to(device))
    points, _ = salient_points(canvas, sizes=sizes)
    words = nearest_words(to_bytes(relational_features(canvas, points, sizes=sizes)), centres)
    small, fields = resize_each(canvas, sizes, (128, 128)) * 255, resize_each(canvas, sizes, (180, 180))
    arrays = [image[0, :h, :w].cpu().numpy() for image, (h, w) in zip(canvas, sizes.tolist(), strict=True)]
    at, labelled, tiny = points.cpu().numpy(), words.cpu().numpy(), small[:, 0].cpu().numpy()
    batches = spans(len(images), batch_size(device, of_pictures=True))

    def ours(op: Callable[[slice], object]) -> float:
        return best_seconds(lambda: [None for _ in map_on(device, op, batches)]) * 1000 / len(images)

    def peer(op: Callable[[int], object], count: int = len(images)) -> float:
        return best_seconds(lambda: stock.parallel(op, range(count)), 1) * 1000 / count

    def filter_bank(i: int) -> list:
        return [gabor(tiny[i], frequency, k * np.pi / 6) for frequency in (0.05, 0.1, 0.2, 0.4) for k in range(6)]

    pairs = {
        "salient_points": (
            lambda b: salient_points(canvas[b], sizes=sizes[b]),
            lambda i: stock.salient_points(arrays[i]),
        ),
        "relational_features": (
            lambda b: relational_features(canvas[b], points[b], sizes=sizes[b]),
            lambda i: stock.relational_features(arrays[i], at[i]),
        ),
        "cooccurrence": (lambda b: cooccurrence(points[b], words[b]), lambda i: stock.cooccurrence(at[i], labelled[i])),
    }
    for name, (own, other) in pairs.items():
        yield compared(f"`{name}`, 1,000 images", ours(own), "`stock.py`", peer(other))
    yield compared(
        "`gabor_features`, 1,000 images", ours(lambda b: gabor_features(small[b])), "scikit-image", peer(filter_bank, 4)
    )
    if device.type == "cpu":
        fused = ours(lambda b: gradient_descriptors(fields[b], steered=True))
        with mock.patch.dict(os.environ, CCM_GPU_KERNELS="torch"):
            plain = ours(lambda b: gradient_descriptors(fields[b], steered=True))
        yield compared("`gradient_descriptors` at 180 px, 1,000 images", fused, "plain torch", plain)


def nctu(images: list[torch.Tensor], device: torch.device) -> Row:
    reader = ccm_gpu.make_classifier("nctu2").method.reader(device)
    return [
        "all 324 NCTU features, 1,000 decoded images",
        duration(best_seconds(lambda: reader(images)) * 1000 / len(images)),
        "",
        "",
        "",
    ]


def kernel_and_solver(counts: torch.Tensor, labels: torch.Tensor) -> Iterator[Row]:
    floats, on_gpu = counts.float(), counts.is_cuda
    some = floats[:2000].cpu().numpy()
    # The peer computes part of the matrix, and is credited with needing only half of it, as ours does.
    if on_gpu:
        peer_name, peer = "`torch.cdist`, half", best_seconds(lambda: torch.cdist(floats[:4500], floats, p=1), 2)
    else:
        peer = best_seconds(lambda: faiss.pairwise_distances(some[:500], some[500:1000], faiss.METRIC_L1))
        peer_name, peer = "faiss L1, half", peer * len(counts) ** 2 / 2 / 500**2
    yield compared(
        "Gram matrix of 9,000 x 16,000 counts",
        best_seconds(lambda: intersection_kernel(counts, counts), 2),
        peer_name,
        peer,
    )
    yield compared(
        "the same as float32", best_seconds(lambda: intersection_kernel(floats, floats), 1 + on_gpu), peer_name, peer
    )

    gram = intersection_kernel(counts, counts).float()
    gram /= gram.diagonal().mean()
    signs = class_signs(labels.to(gram.device), int(labels.max()) + 1)
    ours = best_seconds(lambda: solve_exact(gram, signs, torch.ones_like(signs[:1]), [10]))
    doubles, sides = gram.double().cpu().numpy(), signs.cpu().numpy()
    peer = best_seconds(lambda: stock.parallel(lambda y: SVC(kernel="precomputed", C=10).fit(doubles, y), sides), 1)
    yield compared(f"{len(signs)} SVMs on that matrix", ours, "LIBSVM, all threads", peer)
