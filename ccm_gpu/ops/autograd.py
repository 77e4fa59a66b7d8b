"""What the ops share about gradients. An op passes a gradient on or refuses it, and never drops one in silence."""

import torch
from torch import Tensor


def needs_gradient(*values: object) -> bool:
    """Whether autograd is recording what happens to any tensor among `values`."""
    return torch.is_grad_enabled() and any(isinstance(value, Tensor) and value.requires_grad for value in values)


def refuse_gradient(what: str, *values: object, remedy: str = "detach the input") -> None:
    if needs_gradient(*values):
        raise ValueError(f"no gradient passes through {what}: {remedy}")


def float_type(*values: Tensor | None) -> torch.dtype:
    """The type to compute in: float32, unless an input is float64, as those of a gradient check are."""
    is_double = any(value is not None and value.dtype == torch.float64 for value in values)
    return torch.float64 if is_double else torch.float32
