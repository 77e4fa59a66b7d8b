"""When an archive's files have moved: telling the user so, and letting the answers follow at the next audit."""

import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ccm_gpu.curation.archive import Archive
from ccm_gpu.data.output import printable
from ccm_gpu.errors import UserError, require
from ccm_gpu.review.answers import Answers
from ccm_gpu.review.log import Log

N_LOOKED_FOR = 50  # files, from all over the archive


def lost_image_notes(run: Path, archive: Archive) -> list[str]:
    """A note if the archive as a whole is not where it was audited."""
    some = map(Path, archive.paths[:: max(len(archive.paths) // N_LOOKED_FOR, 1)])
    # An array of a MedMNIST file has a path such as set.npz/train/17.
    if any(os.path.exists(path) or os.path.isfile(path.parent.parent) for path in some):  # noqa: PTH110, PTH113 (Path's raise in a locked folder)
        return []
    lost = f"{run}: its images are no longer where they were audited, such as {archive.paths[0]}"
    return [printable(f"{lost}; {_remedy(archive)}")]


def require_images(run: Path, archive: Archive) -> None:
    for note in lost_image_notes(run, archive):
        raise UserError(note)


def _remedy(archive: Archive) -> str:
    if archive.fingerprints is None:
        return "put a link to the images at their old place, or move them back"
    return "audit their new place into this RUN with --overwrite and the same settings, which keeps the answers"


def carry_answers_over(run: Path, archive: Archive) -> list[str]:
    """Get RUN's answers ready for `archive`, which is about to replace the earlier audit. Returns notes."""
    log = Log(run)
    try:
        if not log.steps():
            return []
        earlier = Archive.load(run)
    except UserError as error:  # a damaged file must not cost the user the new audit
        return [f"The earlier answers were left as they are. {error}"]
    new_paths = moved_images(earlier, archive)
    require(
        new_paths or not set(earlier.paths).isdisjoint(archive.paths),
        f"{run}: holds answers, but none of their audit's images was recognised among these, so nothing was written; "
        f"choose another --out or, if the images have moved, {_remedy(earlier)}",
    )
    if new_paths:
        log.change_paths(new_paths)
    notes = [f"Images that have moved, and keep any answers that they had: {len(new_paths):,}."] * bool(new_paths)
    return [*notes, *Answers(archive, log.steps().values()).stray_notes()]


def moved_images(earlier: Archive, later: Archive) -> dict[str, str]:
    """The new path of each image that has left its old one.

    It has the same pixels. Among identical images, the ends of the paths decide, and any doubt leaves an image out.
    """
    gone, new = _missing_from(later, earlier), _missing_from(earlier, later)
    new_paths, n_parts = dict[str, str](), 0
    while gone and new:
        of_gone, of_new = _by_ending(gone, n_parts), _by_ending(new, n_parts)
        matches = [(of_gone[key], of_new[key]) for key in of_gone.keys() & of_new.keys()]
        new_paths |= {before[0]: after[0] for before, after in matches if len(before) == len(after) == 1}
        doubtful = [(before, after) for before, after in matches if len(before) + len(after) > 2]
        gone = {path: gone[path] for before, _ in doubtful for path in before}
        new = {path: new[path] for _, after in doubtful for path in after}
        n_parts += 1
    return new_paths


def _missing_from(other: Archive, archive: Archive) -> dict[str, int]:
    """The fingerprint at each path that only `archive` has."""
    if archive.fingerprints is None:
        return {}
    shared = set(other.paths)
    return {
        path: own for path, own in zip(archive.paths, archive.fingerprints.tolist(), strict=True) if path not in shared
    }


def _by_ending(fingerprints: Mapping[str, int], n_parts: int) -> dict[tuple, list[str]]:
    paths = defaultdict(list)
    for path, fingerprint in fingerprints.items():
        paths[fingerprint, *path.split(os.sep)[::-1][:n_parts]].append(path)  # noqa: PTH206 (many times as quick)
    return paths
