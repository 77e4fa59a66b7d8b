"""What each kind of DATA is read into, before `load_dataset` applies the rules that all kinds share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Entry(NamedTuple):
    image: Path | np.ndarray
    name: str
    label: str | None
    patient: str = ""
    fold: str = ""


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    def note_count(self, what: str, count: int) -> None:
        if count:
            self.notes.append(f"{what}: {count:,}.")
