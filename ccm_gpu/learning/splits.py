"""The one splitter, for tuning, calibration, `crossval` and `audit`."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.errors import require
from ccm_gpu.ops.graphs import components


def linked_groups(originals: Tensor, patients: Sequence[Hashable | None]) -> Tensor:
    """Number the groups of images that must stay together: those linked by a patient or as copies.

    >>> linked_groups(torch.tensor([0, 1, 1, 3, 4]), ["a", "a", "b", None, None])
    tensor([0, 0, 0, 3, 4])
    """
    firsts: dict[Hashable, int] = {}
    of_patient = [row if patient is None else firsts.setdefault(patient, row) for row, patient in enumerate(patients)]
    rows = torch.arange(len(originals))
    return components(len(rows), torch.stack([rows.repeat(2), torch.cat([originals, torch.tensor(of_patient)])]))


def balanced_rows(labels: Tensor, count: int, seed: int) -> Tensor:
    """At most `count` random rows, in order, with as many of each class as of any other while it has some left.

    >>> labels = torch.tensor([0, 0, 0, 0, 1, 1])
    >>> labels[balanced_rows(labels, 4, seed=0)]
    tensor([0, 0, 1, 1])
    """
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    sorted_labels, order = labels[shuffled].sort(stable=True)
    ranks = torch.arange(len(labels)) - torch.searchsorted(sorted_labels, sorted_labels)
    return shuffled[order][ranks.argsort(stable=True)[:count]].sort().values


def stratified_folds(labels: Tensor, groups: Tensor, n_folds: int, seed: int) -> Tensor:
    """Each image's fold. Groups stay whole, and each class is spread as evenly as they allow.

    With fewer groups than folds, there are as many folds as groups. scikit-learn's StratifiedGroupKFold spreads rare
    classes equally well, but takes sixty times as long, and every fold and target splits anew.
    """
    members: dict[int, list[int]] = defaultdict(list)
    for group, label in zip(groups.tolist(), labels.tolist(), strict=True):
        members[group].append(label)
    require(
        len(members) > 1,
        "the images to split are all one patient's, or copies of one image: add other patients",
    )
    class_sizes = Counter(labels.tolist())
    rarest = {group: min(own, key=class_sizes.__getitem__) for group, own in members.items()}
    shuffled: Sequence[int] = np.random.default_rng(seed).permutation(list(members)).tolist()

    held: list[Counter[int]] = [Counter() for _ in range(n_folds)]
    totals, fold_of = [0] * n_folds, {}
    # Rare classes and large groups go first, while every fold still has room for them.
    for group in sorted(shuffled, key=lambda group: (class_sizes[rarest[group]], -len(members[group]))):
        fold = min(range(n_folds), key=lambda fold: (held[fold][rarest[group]], totals[fold]))
        held[fold].update(members[group])
        totals[fold] += len(members[group])
        fold_of[group] = fold
    return torch.tensor([fold_of[group] for group in groups.tolist()])
