"""From image files to descriptions: each file is decoded once, on the thread pool, for all cues."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import xxhash
from torch import Tensor

from ccm_gpu.data.images import ImageSource, load_pixels
from ccm_gpu.errors import UserError
from ccm_gpu.features.cue import Describer
from ccm_gpu.features.rows import Arrays, Rows, batch_size, collect, digest
from ccm_gpu.ops.canvas import pack, scale_longer_side, stretch
from ccm_gpu.parallel import parallel_map, spans
from ccm_gpu.progress import timed


@dataclass(frozen=True)
class Described:
    """Each cue's description of some images."""

    cues: dict[str, Rows]
    fingerprints: Tensor  # (N,) int64; equal for identical images, however they were saved
    problems: dict[int, str]  # why a row's image could not be read; that row describes a blank image

    def __len__(self) -> int:
        return len(self.fingerprints)

    def subset(self, rows: Tensor) -> Self:
        """Rows whose images were read."""
        cues = {name: description.subset(rows) for name, description in self.cues.items()}
        return replace(self, cues=cues, fingerprints=self.fingerprints[rows], problems={})


@dataclass(frozen=True)
class Reader:
    """Reads and describes images. It can be pickled, so that other processes can each take a share."""

    describers: Mapping[str, Describer]
    image_size: int
    device: torch.device

    @property
    def _distinct(self) -> list[Describer]:
        """Cues with equal describers share one description."""
        return list(dict.fromkeys(self.describers.values()))

    def __call__(self, images: Sequence[ImageSource]) -> Described:
        problems: dict[int, str] = {}
        with timed("describe"):
            arrays = collect(self.batches(images, problems), len(images), self.device, "Reading images")
        return self.described(arrays, problems)

    def described(self, arrays: Arrays, problems: dict[int, str], content: str = "") -> Described:
        """Sort the joined batches by cue. `content` names the files, for the cache."""
        cues = {}
        for cue, describer in self.describers.items():
            prefix = f"{self._distinct.index(describer)}/"
            own = {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}
            cues[cue] = Rows(own, self.device, digest(content, arrays["fingerprints"], self.image_size, describer))
        return Described(cues, arrays["fingerprints"].cpu(), dict(sorted(problems.items())))

    def batches(self, images: Sequence[ImageSource], problems: dict[int, str]) -> Iterator[Arrays]:
        """Yield descriptions named `describer/name`, and note unreadable images in `problems`."""

        def load(rows: slice) -> tuple[Tensor, Tensor, Tensor]:
            scaled = []
            for row in range(rows.start, rows.stop):
                try:
                    scaled.append(scale_longer_side(load_pixels(images[row]), self.image_size))
                except UserError as error:
                    problems[row] = str(error)
                    scaled.append(torch.zeros(self.image_size, self.image_size, dtype=torch.uint8))
            return *pack(scaled, pin_memory=self.device.type == "cuda"), torch.tensor([*map(_fingerprint, scaled)])

        def describe(loaded: tuple[Tensor, Tensor, Tensor]) -> Arrays:
            canvas, sizes, fingerprints = loaded
            canvas = stretch(canvas.to(self.device, non_blocking=True))
            arrays = {"fingerprints": fingerprints}
            for number, describer in enumerate(self._distinct):
                arrays |= {f"{number}/{name}": values for name, values in describer(canvas, sizes).items()}
            return arrays

        per_thread = -(-len(images) // torch.get_num_threads())
        batches = spans(len(images), min(batch_size(self.device), per_thread))
        if self.device.type == "cpu":
            return parallel_map(lambda rows: describe(load(rows)), batches)
        return map(describe, parallel_map(load, batches))


def _fingerprint(image: Tensor) -> int:
    pixels = image.numpy()
    if pixels.dtype != np.uint8:
        deep = np.rint(pixels * 65535).astype(np.int32)
        shallow = (deep >> 8).astype(np.uint8)
        pixels = shallow if np.array_equal(shallow * np.int32(257), deep) else deep  # an 8-bit picture, however saved
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(pixels).data, seed=pixels.shape[1]) >> 1
