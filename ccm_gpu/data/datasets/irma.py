"""IRMA codes, `TTTT-DDD-AAA-BBB`, and the hierarchical error of ImageCLEF's annotation task."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ccm_gpu.data.faults import reading
from ccm_gpu.errors import require

MAX_CODE_TABLE_BYTES = 10_000_000

_AXIS_LENGTHS = (4, 3, 3, 3)
_CLUTTER = "C"
_CODE = re.compile(r"(?=.*[0-9C*])[0-9a-zC*]{4}(-[0-9a-zC*]{3}){3}")
_TABLE_ENTRY = re.compile(r'(\s*)"?(?:\[([0-9a-z]{1,4})\]|(\d[0-9a-z]{0,3}|[a-z](?:\d[0-9a-z]{0,2})?)(?:[\s;,"]|$))')

Node = tuple[int, str]  # An axis, and the characters that lead to the node.


def is_irma_code(label: str) -> bool:
    return "*" not in label and _CODE.fullmatch(label) is not None


@dataclass(frozen=True)
class CodeTree:
    """The choices at each position of each axis. Only the official table's tree gives ImageCLEF's score."""

    nodes: frozenset[Node]
    n_choices: Counter[Node]
    official: bool

    @classmethod
    def from_labels(cls, labels: Iterable[str]) -> "CodeTree":
        """The tree of the codes that occur in `labels`, which has fewer branches than the official one."""
        paths = (path for label in set(labels) for path in enumerate(_axes(label)) if path[1][0] != _CLUTTER)
        return cls._from_paths(paths, official=False)

    @classmethod
    def from_file(cls, path: str | Path) -> "CodeTree":
        """The tree of a code table: the four axes in order, and a line for each node that starts with its code."""
        with reading(path, "cannot be read as text; give the IRMA code table"):
            path = Path(path)
            require(path.stat().st_size <= MAX_CODE_TABLE_BYTES, "is too large; give the IRMA code table")
            axes = _table_axes(path.read_text(encoding="utf-8-sig", errors="replace"))
            depths = tuple(max(map(len, codes)) for codes in axes)
            require(
                depths == _AXIS_LENGTHS, "does not list four axes of 4, 3, 3 and 3 levels; give the IRMA code table"
            )
        return cls._from_paths(((axis, code) for axis, codes in enumerate(axes) for code in codes), official=True)

    @classmethod
    def _from_paths(cls, paths: Iterable[Node], official: bool) -> "CodeTree":
        nodes = frozenset((axis, code[: end + 1]) for axis, code in paths for end in range(len(code)))
        return cls(nodes, Counter((axis, code[:-1]) for axis, code in nodes), official)

    def error(self, truth: str, predicted: str) -> float:
        """One image's error, from 0 to 1. `predicted` may hold `*` for "don't know".

        >>> tree = CodeTree.from_labels(["1121-110-400-700", "1121-120-500-700"])
        >>> tree.error("1121-110-400-700", "1121-110-500-700"), tree.error("1121-110-400-700", "1121-11*-4**-7**")
        (0.25, 0.0)
        """
        require(is_irma_code(truth), f"{truth!r} is not a full IRMA code; use labels of the form TTTT-DDD-AAA-BBB")
        pairs = enumerate(zip(_axes(truth), _axes(predicted), strict=True))
        errors = (self._axis_error(axis, true, guess) for axis, (true, guess) in pairs if true[0] != _CLUTTER)
        return sum(errors) / len(_AXIS_LENGTHS)

    def _axis_error(self, axis: int, truth: str, predicted: str) -> float:
        require(
            not self.official or truth.rstrip("0") == "" or (axis, truth.rstrip("0")) in self.nodes,
            f"the IRMA code table has no {truth} on axis {axis + 1}; give the table of these labels' year",
        )
        error = total_weight = cost = 0.0
        for position, (true, guess) in enumerate(zip(truth, predicted, strict=True)):
            weight = 1 / ((position + 1) * max(self.n_choices[axis, truth[:position]], 1))
            total_weight += weight
            if guess == "*" and true == "0" and cost < 1:
                continue
            if guess != true:
                cost = max(cost, 0.5 if guess == "*" else 1.0)
            error += weight * cost
        return error / total_weight


def hedged_codes(classes: Sequence[str], probabilities: np.ndarray, threshold: float) -> list[str]:
    """For each row of `probabilities` (N, K), the likeliest class's code, with `*` where it is in doubt.

    An axis is `*` from the first position at which the classes that agree with it so far sum to under `threshold`.

    >>> hedged_codes(["1121-110-411-700", "1121-120-412-700"], np.array([[0.6, 0.4], [0.1, 0.9]]), threshold=0.8)
    ['1121-1**-41*-700', '1121-120-412-700']
    """
    best = probabilities.argmax(axis=1)
    hedged_axes = []
    for codes in zip(*map(_axes, classes), strict=True):
        length = len(codes[0])
        kept = np.full(len(best), length)
        for position in reversed(range(length)):
            prefixes = np.unique([code[: position + 1] for code in codes], return_inverse=True)[1]
            support = probabilities.sum(axis=1, dtype=np.float64, where=prefixes == prefixes[best, None])
            kept[support < threshold - 1e-6] = position  # The slack lets a rounded sum of all classes reach 1.
        hedged_axes.append([codes[index][:n].ljust(length, "*") for index, n in zip(best, kept, strict=True)])
    return ["-".join(axes) for axes in zip(*hedged_axes, strict=True)]


def _axes(code: str) -> list[str]:
    require(_CODE.fullmatch(code), f"{code!r} is not an IRMA code; use labels of the form TTTT-DDD-AAA-BBB")
    return code.split("-")


def _table_axes(text: str) -> list[list[str]]:
    """The codes of each axis. Each is in ascending order, so a step back at the top level starts the next."""
    axes: list[list[str]] = []
    parents: list[tuple[int, str]] = []
    for match in filter(None, map(_TABLE_ENTRY.match, text.splitlines())):
        indent, code = len(match[1].expandtabs()), match[2] or match[3]
        parents = [parent for parent in parents if parent[0] < indent]
        if parents and len(code) == 1:  # An indented line may give only its own character.
            code = parents[-1][1] + code
        parents.append((indent, code))
        if not axes or code[0] < axes[-1][-1][0]:
            axes.append([])
        axes[-1].append(code)
    return axes
