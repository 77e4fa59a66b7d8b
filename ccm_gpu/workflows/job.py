"""What one command was asked to do: its ordinary arguments, and the config keys that don't shape the model."""

import sys
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Self

from ccm_gpu.classifier.method import Method
from ccm_gpu.data.datasets.irma import CodeTree
from ccm_gpu.data.datasets.listing import Selection
from ccm_gpu.data.faults import silence_parsers
from ccm_gpu.errors import require, require_whole
from ccm_gpu.features.registry import added_code
from ccm_gpu.learning.adaptation import NEEDS_TUNING
from ccm_gpu.ops.backend import kernels_for, resolve_device
from ccm_gpu.runtime.cache import NO_CACHE, CacheSettings, DiskCache
from ccm_gpu.runtime.rows import digest
from ccm_gpu.svm.exact import LIBRARIES, binary_svc

KEYS_OF_SOME_COMMANDS = {
    "data.folds": ("crossval", "audit"),
    "data.use_fold_column": ("crossval", "audit"),
    "review.target_error": ("demo", "train", "crossval", "evaluate", "predict", "audit"),
}


@dataclass
class DataSettings:
    skip_unreadable: bool = False
    folds: int = 5  # of `crossval` and `audit`, when DATA has no fold column
    use_fold_column: bool = True


@dataclass
class ReportSettings:
    thumbnails: bool = True


@dataclass
class ReviewSettings:
    target_error: float | None = None  # mark predictions for review until the rest are expected to err this rarely


@dataclass
class RunSettings:
    device: str = "auto"
    shards: int = 0  # Ray workers that share the reading and labelling of images; 0 needs no Ray
    data: DataSettings = field(default_factory=DataSettings)
    report: ReportSettings = field(default_factory=ReportSettings)
    review: ReviewSettings = field(default_factory=ReviewSettings)
    cache: CacheSettings = field(default_factory=CacheSettings)

    def __post_init__(self) -> None:
        require_whole("shards", self.shards, 0, 10_000)
        require_whole("data.folds", self.data.folds, 2, 1000)
        target = self.review.target_error
        require(target is None or 0 <= target < 1, f"review.target_error={target} must be a fraction, such as 0.02")

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        values = {key.name: (key.type, config[key.name]) for key in fields(cls)}
        return cls(**{name: kind(**v) if is_dataclass(kind) else v for name, (kind, v) in values.items()})  # type: ignore[arg-type,operator]


@dataclass(frozen=True)
class Arguments(Selection):
    """The command line's ordinary arguments. Each command has some of them."""

    command: str = ""
    words: Sequence[str] = ()  # the whole command line, which a RUN records
    config: Path | None = None
    cfg: str | None = None
    data: Path | None = None
    test: Path | None = None
    unlabelled: Path | None = None
    model: Path | None = None
    inputs: list[Path] = field(default_factory=list)  # images and folders, or the runs to compare
    out: Path | None = None
    overwrite: bool = False
    multirun: bool = False
    irma_table: Path | None = None
    backbone: str | None = None
    top: int = 0
    port: int = 0
    copies: Path | None = None


class Job:
    """Building one checks the whole config, so a senseless request is refused before any image is read."""

    def __init__(self, arguments: Arguments, config: dict[str, Any], given_keys: Collection[str] = ()) -> None:
        self.shown_notes: list[str] = []  # such as warnings; they are on the console, and a RUN repeats them
        warnings.showwarning = self._show_warning  # here, since a job may run in a process of its own
        silence_parsers()
        self.arguments, self.config, self.given_keys = arguments, config, given_keys
        for key, commands in KEYS_OF_SOME_COMMANDS.items():
            require(
                key not in given_keys or arguments.command in commands,
                f"{key} makes no sense with {arguments.command}, only with {', '.join(commands)}: drop it",
            )
        self.settings = RunSettings.from_config(config)
        if arguments.model is None:
            self.method = Method.from_config(config).with_backbone(arguments.backbone)
            require(
                self.method.tune or self.settings.review.target_error is None,
                "review.target_error makes no sense with tune=false, which gives no confidence: drop one of them",
            )
            require(self.method.tune or not arguments.unlabelled, NEEDS_TUNING.format("--unlabelled"))
            has_inner_folds = self.method.tune or arguments.multirun
            require(
                has_inner_folds or "inner_folds" not in given_keys,
                "inner_folds makes no sense with tune=false: drop it",
            )
            if self.method.svm.solver in LIBRARIES:
                binary_svc(self.method.svm.solver)
            self.method = self.method.pinned()
        self.device = resolve_device(self.settings.device)
        self.code_tree = CodeTree.from_file(arguments.irma_table) if arguments.irma_table else None
        caches = arguments.multirun if self.settings.cache.enabled is None else self.settings.cache.enabled
        self.cache = DiskCache(self.settings.cache, self._cache_scope()) if caches else NO_CACHE

    def _cache_scope(self) -> str:
        """Devices round differently, and a cue from outside the package has code of its own."""
        return digest(self.device.type, kernels_for(self.device), added_code())

    def _show_warning(self, message: Warning | str, *_: Any, **__: Any) -> None:
        """One line, once."""
        line = " ".join(str(message).split())
        if line not in self.shown_notes:
            self.shown_notes.append(line)
            print(line, file=sys.stderr)
