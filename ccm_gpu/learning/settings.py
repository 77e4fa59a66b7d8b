"""The settings of the SVMs."""

from dataclasses import dataclass

from ccm_gpu.errors import require, require_choice
from ccm_gpu.svm.exact import EXACT_SOLVERS, TOLERANCE
from ccm_gpu.svm.kernels import COEF0

MOST_EXACT_IMAGES = 20_000  # their Gram matrix takes 1.6 GB; above this, `auto` takes the linear solver


@dataclass
class SVMSettings:
    """The keys `svm.*`. C, gamma and degree are tuned unless they are given."""

    C: float | None = None
    kernel: str | None = None  # in place of each cue's own
    gamma: float | None = None
    degree: int | None = None
    coef0: float = COEF0
    centred: bool = False  # scale each Gram matrix by its spread about the mean, so that cues are comparable
    balanced: bool = False  # weigh each image by the inverse of its class's size
    solver: str = "auto"
    tolerance: float = TOLERANCE

    def __post_init__(self) -> None:
        require_choice("svm.solver", self.solver, ("auto", *EXACT_SOLVERS, "linear", "nearest"))
        require(self.C is None or 0 < self.C < float("inf"), f"svm.C={self.C} must be a positive number")
        require(1e-6 <= self.tolerance < 1, f"svm.tolerance={self.tolerance} must be from 1e-6 to under 1")
        if self.solver == "nearest":
            for key in ("C", "gamma", "balanced", "tolerance"):
                is_default = getattr(self, key) == getattr(SVMSettings, key)
                require(is_default, f"svm.{key} makes no sense with the nearest neighbour: drop it")

    def solver_for(self, n_images: int) -> str:
        if self.solver != "auto":
            return self.solver
        return "smo" if n_images <= MOST_EXACT_IMAGES else "linear"
