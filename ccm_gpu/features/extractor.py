"""From image files to descriptions: each file is decoded once, on the thread pool, for all cues."""

import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import torch
import xxhash
from torch import Tensor

from ccm_gpu.data.images.reader import ImageSource, load_scaled
from ccm_gpu.data.output import printable
from ccm_gpu.errors import BlankImage, UserError, require, summarised
from ccm_gpu.features.copies import sketch
from ccm_gpu.features.cue import Describer
from ccm_gpu.features.poses import Posed, undone_pixels
from ccm_gpu.ops.canvas import pack, stretch
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.rows import Arrays, Rows, batch_size, collect, digest
from ccm_gpu.runtime.threads import parallel_map, spans

STREAMED_AT_ONCE = 1024  # images; this bounds the memory of prediction

Source = ImageSource | Posed
Problems = dict[int, UserError]


@dataclass(frozen=True)
class Described:
    """Each cue's description of some images."""

    cues: dict[str, Rows]
    reader: "Reader"
    images: Sequence  # all that were read
    places: Tensor  # each row's among those
    identity: Rows  # `fingerprints`, equal for identical pixels in any format, and `sketches`, alike for copies
    problems: Problems  # why a row's image could not be read; that row describes a blank image

    def __len__(self) -> int:
        return len(self.identity)

    @property
    def fingerprints(self) -> Tensor:
        return self.identity.tensor("fingerprints")

    def subset(self, rows: Tensor) -> Self:
        """Rows whose images were read."""
        cues = {name: description.subset(rows) for name, description in self.cues.items()}
        return replace(self, cues=cues, places=self.places[rows], identity=self.identity.subset(rows), problems={})

    def joined(self, other: "Described") -> Self:
        """These images, and then the other's."""
        cues = {name: own.joined(other.cues[name]) for name, own in self.cues.items()}
        images = [one.images[int(place)] for one in (self, other) for place in one.places]
        return replace(
            self,
            cues=cues,
            images=images,
            places=torch.arange(len(images)),
            identity=self.identity.joined(other.identity),
        )

    def undone(self, poses: Tensor) -> Self:
        """With each image's pose undone. The few that have one are read again, so that this serves any cue."""
        moved = poses.nonzero()[:, 0]
        if not len(moved):
            return self
        images = [self.images[place] for place in self.places.tolist()]
        for row in moved.tolist():
            images[row] = Posed(images[row], int(poses[row]))
        posed = replace(self, images=images, places=torch.arange(len(images)))
        return replace(posed, cues=posed._read_again(moved, self.cues))

    def whole(self, cue: str) -> Rows:
        """The cue's description of every image, even if the reader gave it for a sample only."""
        if cue not in self.reader.sampled:
            return self.cues[cue]
        is_lacking = ~self.reader.samples(self.fingerprints.cpu())
        is_lacking[list(self.problems)] = False
        return self._read_again(is_lacking.nonzero()[:, 0], [cue])[cue] if is_lacking.any() else self.cues[cue]

    def _read_again(self, rows: Tensor, cues: Collection[str]) -> dict[str, Rows]:
        describers = {cue: self.reader.describers[cue] for cue in cues}
        reader = replace(self.reader, describers=describers, sketches=False, sampled=())
        again = reader([self.images[place] for place in self.places[rows].tolist()])
        require(not again.problems, summarised(again.problems.values()))
        order = torch.arange(len(self)).index_put_((rows,), torch.arange(len(rows)) + len(self))
        return {cue: self.cues[cue].joined(again.cues[cue]).subset(order) for cue in cues}

    def chunks(self) -> Iterator[Self]:
        return (self.subset(rows) for rows in torch.arange(len(self)).split(STREAMED_AT_ONCE))


class _Loaded(NamedTuple):
    canvases: list[tuple[Tensor, Tensor]]  # each with the rows of the batch that it holds
    sizes: Tensor
    fingerprints: Tensor


@dataclass(frozen=True)
class Reader:
    """Reads and describes images. It can be pickled, so that other processes can each take a share."""

    describers: Mapping[str, Describer]
    image_size: int
    device: torch.device
    sketches: bool = True  # labelling alone looks for no copies
    may_draft: bool = False  # decode a large file at a lower resolution, if its format allows
    # A cue that will likely get no weight describes only a `share` of the images, on which tuning tries it.
    sampled: tuple[str, ...] = ()
    share: float = 1.0

    def samples(self, fingerprints: Tensor) -> Tensor:
        """Whether each image is in that share. Fingerprints are spread evenly over the positive 64-bit integers."""
        return fingerprints < self.share * 2.0**63

    @property
    def _distinct(self) -> list[Describer]:
        """Cues with equal describers share one description."""
        describers = list(self.describers.values())  # one from outside the package need not be hashable
        return [one for number, one in enumerate(describers) if one not in describers[:number]]

    def __call__(self, images: Sequence[Source]) -> Described:
        problems: Problems = {}
        with timed("describe"):
            arrays = collect(self.batches(images, problems), len(images), "Reading images")
        return self.described(images, arrays, problems)

    def described(self, images: Sequence[Source], arrays: Arrays, problems: Problems, content: str = "") -> Described:
        """Sort the joined batches by cue. `content` names the files, for the cache."""
        cues = {}
        for cue, describer in self.describers.items():
            prefix = f"{self._distinct.index(describer)}/"
            own = {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}
            cues[cue] = Rows(own, self.device, digest(content, arrays["fingerprints"], self.image_size, cue, describer))
        identity = {name: values for name, values in arrays.items() if name in ("fingerprints", "sketches")}
        return Described(
            cues, self, images, torch.arange(len(images)), Rows(identity, self.device), dict(sorted(problems.items()))
        )

    def batches(self, images: Sequence[Source], problems: Problems) -> Iterator[Arrays]:
        """Yield descriptions named `describer/name`, and note unreadable images in `problems`."""
        # Equally many batches for each thread, so that none idles through a last round.
        n_threads = torch.get_num_threads()
        n_rounds = math.ceil(len(images) / (n_threads * batch_size(self.device, of_pictures=True)))
        batches = spans(len(images), math.ceil(len(images) / max(n_threads * n_rounds, 1)))
        load = partial(self._load, images, problems)
        if self.device.type == "cpu":
            return parallel_map(lambda rows: self._describe(load(rows)), batches)
        return map(self._describe, parallel_map(load, batches))

    def _load(self, images: Sequence[Source], problems: Problems, rows: slice) -> _Loaded:
        pixels = []  # as arrays, since each call on a tensor would hand the GIL to another thread
        for row in range(rows.start, rows.stop):
            try:
                pixels.append(_picture(images[row], self.image_size, self.may_draft))
            except UserError as error:
                problems[row] = error.detached()
                pixels.append(np.zeros((self.image_size, self.image_size), np.uint8))
        # Bytes and floats travel apart, or one scaled image would make floats of its whole batch.
        canvases = []
        for dtype in (np.uint8, np.float32):
            if own := [row for row, image in enumerate(pixels) if image.dtype == dtype]:
                canvas, _ = pack([pixels[row] for row in own], pin_memory=self.device.type == "cuda")
                canvases.append((torch.tensor(own), canvas))
        sizes = torch.tensor([image.shape for image in pixels])
        return _Loaded(canvases, sizes, torch.tensor([*map(_fingerprint, pixels)]))

    def _describe(self, loaded: _Loaded) -> Arrays:
        parts = [(rows, stretch(canvas.to(self.device, non_blocking=True))) for rows, canvas in loaded.canvases]
        canvas = parts[0][1]
        if len(parts) > 1:
            canvas = canvas.new_zeros(len(loaded.sizes), 1, *loaded.sizes.amax(0).tolist())
            for rows, part in parts:
                canvas[:, :, : part.shape[2], : part.shape[3]].index_copy_(0, rows.to(self.device), part)
        arrays = {"fingerprints": loaded.fingerprints} | (
            {"sketches": sketch(canvas, loaded.sizes)} if self.sketches else {}
        )
        for number, describer in enumerate(self._distinct):
            cue = next((cue for cue in self.sampled if self.describers[cue] == describer), None)
            described = self._of_sample(cue, canvas, loaded) if cue else describer(canvas, loaded.sizes)
            arrays |= {f"{number}/{name}": values for name, values in described.items()}
        return arrays

    def _of_sample(self, cue: str, canvas: Tensor, loaded: _Loaded) -> Arrays:
        """With zeros for the images outside the sample."""
        rows = self.samples(loaded.fingerprints).nonzero()[:, 0]
        arrays = {name: one.new_zeros(len(canvas), *one.shape[1:]) for name, one in self._of_blank[cue].items()}
        for name, values in self.describers[cue](canvas[rows], loaded.sizes[rows]).items() if len(rows) else ():
            arrays[name][rows] = values
        return arrays

    @cached_property
    def _of_blank(self) -> dict[str, Arrays]:
        """Each sampled cue's description of a blank image, which shows the shapes and types of its arrays."""
        size = [self.image_size] * 2
        blank = torch.zeros(1, 1, *size, device=self.device)
        return {cue: self.describers[cue](blank, torch.tensor([size])) for cue in self.sampled}


def _picture(image: Source, side: int, may_draft: bool) -> np.ndarray:
    if isinstance(image, Posed):
        return undone_pixels(_picture(image.image, side, may_draft), image.pose)
    pixels = load_scaled(image, side, may_draft)
    centre = pixels[pixels.shape[0] // 2, pixels.shape[1] // 2]
    if centre == pixels[0, 0] and pixels.min() == pixels.max():  # two pixels nearly always settle it
        name = printable(os.fspath(image)) if isinstance(image, str | os.PathLike) else "image array"
        raise BlankImage(f"{name}: is blank, with one grey value throughout; leave it out")
    return pixels


def _fingerprint(pixels: np.ndarray) -> int:
    """Equal for the same picture, whether it was saved with 8 bits or with more."""

    def fits_in_bytes(levels: np.ndarray) -> bool:
        return np.array_equal((levels >> 8).astype(np.uint8) * np.int32(257), levels)

    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels * 65535).astype(np.int32)
        if fits_in_bytes(pixels[len(pixels) // 2]) and fits_in_bytes(pixels):  # one row nearly always settles it
            pixels = (pixels >> 8).astype(np.uint8)
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(pixels).data, seed=pixels.shape[1]) >> 1
