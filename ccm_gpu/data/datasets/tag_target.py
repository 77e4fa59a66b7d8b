"""The way back from a label to DICOM elements, for a target that names tags.

A label has lost some of what its elements held, such as a code's number. So it is written as the files that already
carry it have it, and only a label that no file carries is taken apart as text.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pydicom import DataElement, Dataset
from pydicom.datadict import dictionary_VR, keyword_for_tag
from pydicom.tag import BaseTag, Tag

from ccm_gpu.data.datasets.dataset import Column
from ccm_gpu.data.datasets.dicom_tags import read_tags
from ccm_gpu.data.datasets.labels import Value, label_key, tidy, whole_label
from ccm_gpu.data.images.dicom.elements import Content, as_text, content_of, holds_several, new_element, tag_name
from ccm_gpu.data.images.dicom.reader import read_header
from ccm_gpu.data.images.dicom.rewriting import private_creator
from ccm_gpu.errors import UserError, require

_FILES_CONSULTED = 20  # for each label


class Tagged(NamedTuple):
    """A file's header, and the value of each of the target's tags as an audit reads it."""

    header: Dataset
    values: list[Value]


class TagTarget:
    def __init__(self, tags: Sequence[int], paths: Sequence[str], labels: Column) -> None:
        self._tags, self._labels = [*map(Tag, tags)], labels
        self._files: dict[str, list[str]] = defaultdict(list)
        for path, label in zip(paths, labels.cells, strict=True):
            if label:
                self._files[label].append(path)
        self._consulted = cache(self._consult)

    def read(self, path: Path) -> Tagged:
        values = read_tags(path, self._tags)  # This comes first, as it names the cause of any failure.
        return Tagged(read_header(path), values)

    def is_only_a_column(self) -> bool:
        """Whether the labels came from a table whose column has a tag's name, but not the headers' values."""
        return not any(self._examples()) and any(map(self._consulted, self._files))

    def carries(self, file: Tagged, label: str | None) -> bool:
        whole, synonyms = whole_label(file.values), self._labels.synonyms
        own = synonyms.get(whole.code) or synonyms.get(tidy(whole.text), whole.text)
        return self._keys(own) == self._keys(label or "")

    def check_private_blocks(self, file: Tagged, label: str) -> None:
        """One private tag means different things to different makers."""
        example = self._example(label) or next(self._examples(), file)
        for tag in (tag for tag in self._tags if tag.is_private):
            own, usual = (as_text(one.header.get(private_creator(tag))) for one in (file, example))
            require(own and own == usual, f"lacks the maker's private block that {tag} is part of; exclude it")

    def changed_elements(self, file: Tagged, old: str | None, new: str) -> list[DataElement]:
        """The elements that give `file` the label `new`, or a UserError if its tags cannot hold that."""
        example, elements = self._example(new), []
        parts = example.values if example else self._split(new)
        spelling = str if self._keys(old or "") == self._keys(new) else label_key  # A change of case may be the point.
        for tag, own, part in zip(self._tags, file.values, parts, strict=True):
            if (own.code and own.code == part.code) or spelling(own.text) == spelling(part.text):
                continue
            vr = self._vr(tag, example or file)
            content = _tidied(example.header[tag]) if example else self._parsed(tag, vr, part.text)
            element = new_element(file.header, tag, vr, content)
            if as_text(element) != as_text(file.header.get(tag)):
                elements.append(element)
        return elements

    def _keys(self, label: str) -> set[str]:
        separator = self._labels.separator
        return {*map(label_key, label.split(separator) if separator else [label])} - {""}

    def _consult(self, label: str) -> list[Tagged]:
        """Some of the files that the audit found with this label, from all over the archive."""
        paths, files = self._files.get(label, []), []
        for path in paths[:: len(paths) // _FILES_CONSULTED + 1]:
            with suppress(UserError):  # A file that is gone is only reported if it is to be corrected.
                files.append(self.read(Path(path)))
        return files

    def _example(self, label: str) -> Tagged | None:
        """A file that carries the label, in that very spelling if possible."""
        files = (file for file in self._consulted(label) if self.carries(file, label))
        return min(files, key=lambda file: tidy(whole_label(file.values).text) != label, default=None)

    def _examples(self) -> Iterator[Tagged]:
        return filter(None, map(self._example, self._files))

    def _split(self, label: str) -> list[Value]:
        parts = [*map(tidy, label.split("+") if len(self._tags) > 1 else [label])]
        require(
            len(parts) == len(self._tags) and all(parts),
            f"{label!r} is not of the form {'+'.join(map(tag_name, self._tags))}; change that label in the review",
        )
        return [*map(Value, parts)]

    def _vr(self, tag: BaseTag, file: Tagged) -> str:
        if keyword_for_tag(tag):
            return dictionary_VR(tag)
        header = file.header if tag in file.header else next(self._examples(), file).header
        return header[tag].VR if tag in header else "UN"

    def _parsed(self, tag: BaseTag, vr: str, text: str) -> Content:
        between = "|".join(map(re.escape, filter(None, ("/", "\\", self._labels.separator))))
        parts = [*map(tidy, re.split(between, text))] if holds_several(tag, vr) else [text]
        if vr != "SQ":
            return parts
        codes: dict[str, list[Dataset]] = {}
        for header, values in self._examples():
            codes |= {label_key(str(item.get("CodeMeaning"))): [item] for item in header[tag].value} | codes
            codes[label_key(values[self._tags.index(tag)].text)] = list(header[tag].value)
        meanings = [*map(label_key, [text] if label_key(text) in codes else parts)]
        require(
            all(meaning in codes for meaning in meanings),
            f"{tag_name(tag)} takes codes, and no file has one for {text!r}; choose one of the archive's labels",
        )
        return [item for meaning in meanings for item in codes[meaning]]


def _tidied(element: DataElement) -> Content:
    """Some devices write code strings in lower case, which is the same label but no valid value."""
    content = content_of(element)
    if element.VR == "SQ":
        return content
    return [tidy(text.upper() if element.VR == "CS" else text) for text in map(str, content)]
