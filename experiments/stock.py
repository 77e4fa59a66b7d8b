"""The co-occurrence paper's pipeline from stock libraries, vectorised and on every core.

It is the peer that speed is measured against, and an oracle that shares no code with the product.
Usage: stock.py TRAIN.csv TEST.csv   (columns path,label); prints stage times and error as JSON.
"""

import csv
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import faiss
import numpy as np
import pywt
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.spatial import cKDTree
from sklearn.svm import SVC

RINGS = ((0, 5, 0), (3, 6, np.pi / 2), (2, 3, np.pi))
WORDS, REACH, DISTANCES, ANGLES = 20, 150, 10, 4


def parallel(function, items):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(function, items))


def read(path):
    image = np.asarray(Image.open(path).convert("L"), np.float32)
    return (image - image.min()) / max(np.ptp(image), 1)


def salient_points(image, count=1000, levels=6):
    """Haar tracks, fine to coarse; returns (count, 2) as (x, y)."""
    levels = min(levels, int(np.log2(min(image.shape))))
    padded = np.pad(image, [(0, -n % 2**levels) for n in image.shape], mode="edge")
    bands = [np.abs(np.stack(b)) for b in pywt.wavedec2(padded, "haar", level=levels)[:0:-1]]
    total = bands[0]
    saliency = total.max(0)
    end = np.broadcast_to(np.arange(saliency.size).reshape(saliency.shape), total.shape)
    for fine, coarse in pairwise(bands):
        quads = [(slice(None), slice(y, None, 2), slice(x, None, 2)) for y in (0, 1) for x in (0, 1)]
        best, best_total, best_end = fine[quads[0]], total[quads[0]], end[quads[0]]
        for quad in quads[1:]:
            wins = fine[quad] > best
            best = np.maximum(best, fine[quad])
            best_total = np.where(wins, total[quad], best_total)
            best_end = np.where(wins, end[quad], best_end)
        total, end = coarse + best_total, best_end
        np.maximum.at(saliency.reshape(-1), end.ravel(), total.ravel())
    inner = saliency[4 : image.shape[0] // 2 - 4, 4 : image.shape[1] // 2 - 4]
    top = np.argpartition(-inner.ravel(), count)[:count]
    y = 2 * (top // inner.shape[1] + 4)[:, None] + [0, 0, 1, 1]
    x = 2 * (top % inner.shape[1] + 4)[:, None] + [0, 1, 0, 1]
    pick = np.hypot(image[y + 1, x] - image[y - 1, x], image[y, x + 1] - image[y, x - 1]).argmax(1)
    return np.stack([x, y], -1)[np.arange(count), pick]


def relational_features(image, points, epsilon=0.05):
    angle = np.arange(1, 13) * np.pi / 6
    x, y = points[:, :1], points[:, 1:]

    def ring(radius, phase):
        at = [y + radius * np.sin(angle + phase), x + radius * np.cos(angle + phase)]
        return map_coordinates(image, at, order=1)

    difference = np.hstack([ring(r2, phase) - ring(r1, 0) for r1, r2, phase in RINGS])
    return np.clip((epsilon - difference) / (2 * epsilon), 0, 1)


def sector_table():
    dy, dx = np.mgrid[0 : REACH + 1, -REACH : REACH + 1]
    distance = np.sqrt(dy * dy + dx * dx)
    sector = (distance // (REACH / DISTANCES)) * ANGLES + np.floor(np.arctan2(dy, dx) / np.pi * ANGLES + 1e-9)
    return np.where((distance < REACH) & ((dy > 0) | (dx > 0)), sector, DISTANCES * ANGLES).astype(np.int32)


SECTOR = sector_table()


def cooccurrence(points, words):
    """Counts of shape (words, words, distances, angles)."""
    order = np.lexsort(points.T)
    (x, y), words = points[order].T, words[order]
    i, j = cKDTree(points[order]).query_pairs(REACH, output_type="ndarray").T
    bins = DISTANCES * ANGLES + 1
    index = (words[i] * WORDS + words[j]) * bins + SECTOR[y[j] - y[i], x[j] - x[i] + REACH]
    counts = np.bincount(index, minlength=WORDS * WORDS * bins).reshape(WORDS, WORDS, bins)
    return counts[..., :-1].reshape(WORDS, WORDS, DISTANCES, ANGLES)


def intersection(a, b):
    return (a.sum(1)[:, None] + b.sum(1) - faiss.pairwise_distances(a, b, faiss.METRIC_L1)) / 2


def gram(a, block=500):
    out = np.empty((len(a), len(a)))
    for i in range(0, len(a), block):
        for j in range(i, len(a), block):
            out[i : i + block, j : j + block] = part = intersection(a[i : i + block], a[j : j + block])
            out[j : j + block, i : i + block] = part.T
    return out


def manifest(path):
    rows = list(csv.DictReader(Path(path).read_text().splitlines()))
    return [Path(path).parent / row["path"] for row in rows], np.array([row["label"] for row in rows])


def main(train, test):
    (train_paths, y), (test_paths, truth) = manifest(train), manifest(test)
    n, seconds, last = len(y), {}, time.perf_counter()

    def lap(name):
        nonlocal last
        seconds[name], last = round(time.perf_counter() - last, 2), time.perf_counter()

    def describe(path):
        image = read(path)
        points = salient_points(image)
        return points, relational_features(image, points)

    local = parallel(describe, train_paths + test_paths)
    lap("read_points_features")
    rng = np.random.default_rng(0)
    sample = np.stack(
        [local[i][1][k] for i, k in zip(rng.integers(n, size=18000), rng.integers(1000, size=18000), strict=True)]
    )
    kmeans = faiss.Kmeans(36, WORDS, niter=25, max_points_per_centroid=18000)
    kmeans.train(sample)
    words = [kmeans.assign(features)[1] for _, features in local]
    lap("codebook")
    x = np.stack(parallel(lambda i: cooccurrence(local[i][0], words[i]).ravel().astype("f"), range(len(local))))
    lap("cooccurrence")
    scale = x[:n].sum(1).mean()
    k_train = gram(x[:n]) / scale
    k_test = np.hstack([intersection(x[n:], x[j : min(j + 500, n)]) for j in range(0, n, 500)]) / scale
    lap("kernel")
    classes = np.unique(y)
    scores = parallel(lambda c: SVC(kernel="precomputed", C=10).fit(k_train, y == c).decision_function(k_test), classes)
    lap("svm")
    error = float((classes[np.argmax(scores, 0)] != truth).mean())
    print(json.dumps({"seconds": seconds, "total": round(sum(seconds.values()), 1), "error_rate": error}))


if __name__ == "__main__":
    main(*sys.argv[1:])
