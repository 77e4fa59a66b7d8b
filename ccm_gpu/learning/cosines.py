"""Comparing many vectors with many others by their angles, a block of rows at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.runtime.threads import spans

COMPARED_AT_ONCE = 256

Groups = tuple[Tensor, Tensor]  # of the vectors, and of the references


def cosine_blocks(vectors: Tensor, references: Tensor, groups: Groups | None = None) -> Iterator[Tensor]:
    """Blocks of rows of the matrix (N, R). With `groups`, a reference of a vector's own group gets -1."""
    directions, theirs = functional.normalize(vectors), functional.normalize(references).T
    for rows in spans(len(vectors), COMPARED_AT_ONCE):
        cosines = directions[rows] @ theirs
        yield cosines.masked_fill_(groups[0][rows, None] == groups[1], -1) if groups else cosines


def nearest_references(
    vectors: Tensor, references: Tensor, count: int, groups: Groups | None = None
) -> tuple[Tensor, Tensor]:
    """Each vector's largest cosines (N, count), and the rows of those references.

    >>> nearest_references(torch.tensor([[3.0, 4]]), torch.eye(2), 2)
    (tensor([[0.8000, 0.6000]]), tensor([[1, 0]]))
    """
    found = [block.topk(count) for block in cosine_blocks(vectors, references, groups)]
    cosines, rows = map(torch.cat, zip(*found, strict=True))
    return cosines, rows
