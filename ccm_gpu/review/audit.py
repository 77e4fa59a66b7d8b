"""One audit's archive, opened for review: how its images are named, found and learned from."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePath

import numpy as np
import torch
import xxhash
from torch import Tensor

from ccm_gpu.curation.active.features import learning_features
from ccm_gpu.curation.active.learner import Learner
from ccm_gpu.curation.archive import ARCHIVE_FILE, Archive, Finding, images_at
from ccm_gpu.data.output import printable, restore_bytes, unguard
from ccm_gpu.errors import require
from ccm_gpu.runtime.atomic import version_of


def key_of(path: str) -> str:
    """What the page calls a file. Unlike a row number, it means the same file after another audit."""
    return xxhash.xxh3_128_hexdigest(os.fsencode(path))


class OpenAudit:
    def __init__(self, run: Path) -> None:
        self.version = version_of(run / ARCHIVE_FILE)
        self.archive = Archive.load(run)
        self.rows = {path: row for row, path in enumerate(self.archive.paths)}
        self.findings: dict[str, list[Finding]] = {}
        for finding in self.archive.findings:
            self.findings.setdefault(finding.path, []).append(finding)
        self.path_of_key = {key_of(path): path for path in (*self.rows, *self.findings)}
        self.folder = Path(
            os.path.commonpath({path.rpartition(os.sep)[0] or os.sep for path in self.path_of_key.values()})
        )
        self._learners: dict[str, Learner] = {}
        self._by_ending: dict[int, dict[tuple[str, ...], list[str]]] = {}

    @cached_property
    def features(self) -> Tensor:
        return learning_features(self.archive.vectors)

    @cached_property
    def images(self) -> list[Path | np.ndarray]:
        return images_at(self.archive.paths)

    def learner(self, target: str) -> Learner:
        if target not in self._learners:
            is_odd = torch.tensor([path in self.findings for path in self.archive.paths])
            self._learners[target] = Learner(self.features, self.archive.groups, self.archive.targets[target], is_odd)
        return self._learners[target]

    def short_name(self, path: str) -> str:
        return printable(str(Path(path).relative_to(self.folder)))

    def find(self, name: str | os.PathLike) -> str:
        """The archive's path for a name: absolute, relative to here, or as one of the audit's tables has it."""
        given = os.fspath(name)
        name = restore_bytes(unguard(given))
        for path in (given, name, os.path.realpath(name), str(self.folder / name)):
            if path in self.rows:
                return path
        ending = tuple(part for part in PurePath(name).parts if part != "..")
        found = self._with_ending(ending) or self._by_real_path.get(os.path.realpath(name), [])
        require(found, f"{printable(given)}: is not among the audit's images; use a path from its suspects.csv")
        require(len(found) == 1, f"{printable(given)}: fits {len(found):,} of the audit's images; give its whole path")
        return found[0]

    def _with_ending(self, ending: tuple[str, ...]) -> list[str]:
        if len(ending) not in self._by_ending:
            paths = defaultdict(list)
            for path in self.rows:
                paths[PurePath(path).parts[-len(ending) :]].append(path)
            self._by_ending[len(ending)] = paths
        return self._by_ending[len(ending)].get(ending, [])

    @cached_property
    def _by_real_path(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in self.rows:
            paths[os.path.realpath(path)].append(path)
        return paths
