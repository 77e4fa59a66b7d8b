"""The short way to add a descriptor."""

from abc import abstractmethod

import torch
from torch import Tensor

from ccm_gpu.errors import require
from ccm_gpu.features.cue import Cue, Describer, Part, Stage
from ccm_gpu.features.cues.vectors import Standardise
from ccm_gpu.runtime.rows import Arrays


class SimpleCue(Cue):
    """A cue that is one function of the image. Its vectors are standardised, and compared by an RBF kernel."""

    @abstractmethod
    def describe(self, image: Tensor) -> Tensor:
        """Numbers for one image (H, W), whose grey values run from 0 to 1. Every image must give equally many."""

    @torch.no_grad()
    def __call__(self, images: Tensor, sizes: Tensor) -> Arrays:
        own = (image[0, :height, :width].clone() for image, (height, width) in zip(images, sizes.tolist(), strict=True))
        vectors = [torch.as_tensor(self.describe(image), device=images.device).flatten().float() for image in own]
        name = type(self).__name__
        require(len({*map(len, vectors)}) == 1, f"{name}.describe must give equally many numbers for every image")
        require(all(one.isfinite().all() for one in vectors), f"{name}.describe gave NaN or infinity for an image")
        return {"vector": torch.stack(vectors)}

    def describer(self) -> Describer:
        return self

    def stages(self) -> list[Stage]:
        return [Standardise()]

    def parts(self) -> dict[str, Part]:
        return {"vector": Part("rbf")}
