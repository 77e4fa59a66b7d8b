"""Spellings that differ only by case or spacing are one label."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))


def tidy(text: str) -> str:
    """`text` without padding, doubled spaces and invisible marks, and with its accents composed."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def label_key(label: str) -> str:
    """What two spellings of one label have in common."""
    return unicodedata.normalize("NFKC", tidy(label)).casefold()


def merge_spellings(labels: Sequence[str | None]) -> tuple[list[str | None], list[str]]:
    """Each label in its most frequent spelling, and a note for each merge.

    >>> merge_spellings(["Hand", "hand", "hand", None])
    (['hand', 'hand', 'hand', None], ["Read 'Hand' as the label 'hand'."])
    """
    spellings = defaultdict(list)
    counts = Counter(label for label in labels if label is not None)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings[label_key(label)].append(label)
    chosen = {label: group[0] for group in spellings.values() for label in group}
    notes = [
        f"Read {', '.join(map(repr, others))} as the label {usual!r}."
        for usual, *others in spellings.values()
        if others
    ]
    return [None if label is None else chosen[label] for label in labels], notes
