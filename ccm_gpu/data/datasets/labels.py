"""Which texts are one label or id: spellings that differ only by case or spacing, and the meanings of a DICOM code."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

_REMEMBERED = 4096  # texts; a table repeats a few of them in every row
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060]")
_WHOLE_NUMBER = re.compile(r"(-?)(\d{1,3}(?:[ ,.']\d{3})+|\d+)(?:[.,]0+)?")


class Value(NamedTuple):
    """A cell or a DICOM element. Values with one `code` are the same, whatever their text."""

    text: str
    code: str = ""
    has_meaning: bool = True  # False if the text only repeats a code


def joined(values: Sequence[Value], separator: str) -> Value:
    has_code = any(value.code for value in values)
    code = separator.join(value.code or label_key(value.text) for value in values) if has_code else ""
    return Value(separator.join(value.text for value in values), code, all(value.has_meaning for value in values))


def whole_label(parts: Sequence[Value]) -> Value:
    """The label `A+B`, which is not known unless all its parts are."""
    return joined(parts, "+") if all(part.text for part in parts) else Value("")


@lru_cache(_REMEMBERED)
def tidy(text: str) -> str:
    """`text` without padding, doubled spaces and invisible marks, and with its accents composed."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())


@lru_cache(_REMEMBERED)
def label_key(label: str) -> str:
    """What two spellings of one label have in common.

    >>> label_key(" Lower  leg."), label_key("1.")
    ('lower leg', '1.')
    """
    key = unicodedata.normalize("NFKC", tidy(label)).casefold()
    return key[:-1] if key.endswith(".") and key[-2:-1].isalpha() else key


@lru_cache(_REMEMBERED)
def id_key(text: str) -> str:
    """What two spellings of one id have in common. Spreadsheets and pandas each write a number in their own way.

    >>> [id_key(text) for text in ("007", "7.0", "1,017", "1 017", "7.5", "P007")]
    ['7', '7', '1017', '1017', '7.5', 'p007']
    """
    key = label_key(text)
    number = _WHOLE_NUMBER.fullmatch(key)
    return number[1] + (re.sub(r"\D", "", number[2]).lstrip("0") or "0") if number else key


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


def equal_numbers(labels: Collection[str]) -> tuple[str, str] | None:
    """Two labels that spell one number. They stay two, as 812 and 812.0 are in a list of diagnoses.

    >>> equal_numbers({"1", "2", "1.0"})
    ('1', '1.0')
    """
    firsts: dict[str, str] = {}
    pairs = ((firsts.setdefault(id_key(label), label), label) for label in sorted(labels))
    return next((pair for pair in pairs if pair[0] != pair[1]), None)


def name_codes(values: Sequence[Value]) -> dict[str, str]:
    """The label of each code: its most frequent meaning, with the code itself if another of its scheme shares that.

    >>> name_codes([Value("AP", "X:1"), Value("a.p.", "X:1"), Value("AP", "X:1"), Value("PA", "X:2")])
    {'X:1': 'AP', 'X:2': 'PA'}
    """
    counts = Counter(value for value in values if value.code)
    names: dict[str, str] = {}
    for value in sorted(counts, key=lambda value: (not value.has_meaning, -counts[value], value.text)):
        names.setdefault(value.code, tidy(value.text))
    keys = {code: (code.partition(":")[0], label_key(name)) for code, name in names.items()}
    shared = Counter(keys.values())
    return {code: name if shared[keys[code]] == 1 else f"{name} ({code})" for code, name in names.items()}


def as_sets(cells: Sequence[str | None], separator: str) -> tuple[list[str | None], list[str]]:
    """Each cell's labels in one spelling and in sorted order, so that equal sets are equal text; and the notes.

    >>> as_sets(["hip | arm", "arm|arm|", None], "|")
    (['arm|hip', 'arm', None], [])
    """
    sets = [[*filter(None, map(tidy, (cell or "").split(separator)))] for cell in cells]
    labels, notes = merge_spellings([label for own in sets for label in own])
    spelt = iter(labels)
    return [separator.join(sorted({str(next(spelt)) for _ in own})) or None for own in sets], notes


def likely_separator(labels: Collection[str]) -> tuple[str, str] | None:
    """A separator, and a label that it splits into other labels.

    >>> likely_separator({"arm", "hip", "arm;hip", "hand/wrist"})
    (';', 'arm;hip')
    """
    for separator, label in product("|;,/+& ", sorted(labels)):
        parts = [*map(tidy, label.split(separator))]
        if len(parts) > 1 and all(part in labels for part in parts):
            return separator, label
    return None
