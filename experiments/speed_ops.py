"""Each op beside its peer: a stock library's routine, or the plain torch version."""

import os
from collections.abc import Callable, Iterator
from unittest import mock

import faiss
import numpy as np
import stock
import torch
from common import best_seconds, duration, print_table
from sklearn.svm import SVC
from workload import Workload

import ccm_gpu
from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.images.reader import load_pixels
from ccm_gpu.features.cue import Cue
from ccm_gpu.features.cues.cooccurrence import CooccurrenceCue
from ccm_gpu.features.encoder import FittingEncoder, encode
from ccm_gpu.features.extractor import Reader
from ccm_gpu.ops import cooccurrence, intersection_kernel, relational_features, salient_points
from ccm_gpu.ops.canvas import pack, stretch
from ccm_gpu.ops.dense.gradients import gradient_descriptors
from ccm_gpu.ops.resampling import resize_each
from ccm_gpu.ops.setia.words import nearest_words, to_bytes
from ccm_gpu.runtime.cache import NO_CACHE
from ccm_gpu.runtime.rows import Arrays, Rows, batch_size, collect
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


def decoded(work: Workload) -> tuple[list[torch.Tensor], torch.Tensor]:
    """The paper-size job's images, and the labels of its training images, which come first."""
    training, test = (load_dataset(table) for table in work.paper_size())
    images = list(parallel_map(load_pixels, training.images + test.images))
    return images, torch.tensor(np.unique(training.labels, return_inverse=True)[1])


def fitted(cue: Cue, described: Rows) -> FittingEncoder:
    return FittingEncoder(cue.stages(), described, torch.zeros(len(described)), 0, NO_CACHE)


def reader_of(method: str, device: torch.device) -> Reader:
    return ccm_gpu.make_classifier(method).method.reader(device)


def ops(work: Workload) -> None:
    images, labels = decoded(work)
    described = reader_of("ccm", work.device)(images[: len(labels)]).cues["ccm"]
    encoder = fitted(CooccurrenceCue(), described)

    def rows() -> Iterator[Row]:
        yield from image_ops(images[: 1024 if work.device.type == "cuda" else 256], encoder.states[0]["centres"])
        if work.device.type == "cuda":
            canvas, sizes = pack(images, pin_memory=True)
            ours, upload = resident(canvas.cuda(), sizes, encoder), best_seconds(canvas.cuda)
            yield compared(f"{len(images):,} images on the GPU to matrices", ours, "their upload alone", upload)
        yield from kernel_and_solver(encoder.encoding(described).part("vector"), labels)

    print_table(["work", "ours", "peer", "its time", "ratio"], rows())


def cues(work: Workload) -> None:
    """Each cue's own time on all threads, without decoding, and without what the reader does for every cue."""
    images = list(parallel_map(load_pixels, load_dataset(work.table).images[:400]))
    step = batch_size(work.device, of_pictures=True)
    canvases = [(stretch(x.to(work.device)), sizes) for x, sizes in (pack(images[b]) for b in spans(len(images), step))]

    def row(name: str, cue: Cue) -> Row:
        def describe() -> Arrays:
            return collect(map_on(work.device, lambda x: cue.describer()(*x), canvases), len(images), "Describing")

        described = Rows(describe(), work.device)
        encoder = fitted(cue, described)
        works = describe, lambda: encode(encoder.stages, encoder.states, described)
        return [f"`{name}`", *(duration(best_seconds(one) / len(images)) for one in works)]

    methods = (ccm_gpu.make_classifier(name).method for name in work.methods or ["fusion", "nctu2"])
    rows = (row(*named) for method in methods for named in method.cues.items())
    print_table(["cue", "describing an image", "encoding it"], rows)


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
    fields = resize_each(canvas, sizes, (180, 180))
    arrays = [image[0, :h, :w].cpu().numpy() for image, (h, w) in zip(canvas, sizes.tolist(), strict=True)]
    at, labelled = points.cpu().numpy(), words.cpu().numpy()
    batches = spans(len(images), batch_size(device, of_pictures=True))

    def ours(op: Callable[[slice], object]) -> float:
        return best_seconds(lambda: [None for _ in map_on(device, op, batches)]) * 1000 / len(images)

    def peer(op: Callable[[int], object]) -> float:
        return best_seconds(lambda: stock.parallel(op, range(len(images))), 1) * 1000 / len(images)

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
    if device.type == "cpu":
        windows = torch.cartesian_prod(*[torch.arange(42)] * 2)
        fused = ours(lambda b: gradient_descriptors(fields[b], windows, steered=True))
        with mock.patch.dict(os.environ, CCM_GPU_KERNELS="torch"):
            plain = ours(lambda b: gradient_descriptors(fields[b], windows, steered=True))
        yield compared("`gradient_descriptors` at 180 px, 1,000 images", fused, "plain torch", plain)


def kernel_and_solver(counts: torch.Tensor, labels: torch.Tensor) -> Iterator[Row]:
    floats, on_gpu = counts.float(), counts.is_cuda
    # The peer computes part of the matrix, and is credited with needing only half of it, as ours does.
    if on_gpu:
        half = floats[: len(floats) // 2]
        peer_name, peer = "`torch.cdist`, half", best_seconds(lambda: torch.cdist(half, floats, p=1), 2)
    else:
        first, last = floats[:500].numpy(), floats[-500:].numpy()
        peer = best_seconds(lambda: faiss.pairwise_distances(first, last, faiss.METRIC_L1))
        peer_name, peer = "faiss L1, half", peer * len(counts) ** 2 / 2 / len(first) ** 2
    yield compared(
        f"Gram matrix of {len(counts):,} x {counts.shape[1]:,} counts",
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
