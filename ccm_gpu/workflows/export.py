"""The command `export`: a table of the changes that a review confirmed, and corrected copies of the DICOM files."""

import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ccm_gpu.data.faults import silence_parsers
from ccm_gpu.data.images.dicom.rewriting import write_corrected
from ccm_gpu.data.images.discovery import is_image
from ccm_gpu.data.output import printable, write_csv
from ccm_gpu.errors import require, summarised
from ccm_gpu.review.answers import Change, saved_answers
from ccm_gpu.review.moves import lost_image_notes
from ccm_gpu.runtime.atomic import scratch_folder, version_of
from ccm_gpu.runtime.progress import monitored, progress_bar
from ccm_gpu.workflows.corrections import Correction, plan_correction, tag_targets
from ccm_gpu.workflows.job import Arguments
from ccm_gpu.workflows.run.folder import claim_output_file

COLUMNS = (
    *("path", "sop_instance_uid", "series_instance_uid", "study_instance_uid"),
    *("tag", "old_value", "new_value", "copy", "note"),
)


def export(arguments: Arguments) -> None:
    """A file that is gone or has changed is listed but not copied, and ends the command with an error."""
    silence_parsers()
    run, out, folder = arguments.inputs[0], arguments.out, arguments.copies
    assert out is not None
    require(out.suffix.lower() == ".csv", f"{out}: the changes are saved as CSV; end its name in .csv")
    require(not (out.is_file() and is_image(out)), f"{out}: is an image; choose another --out")
    destination, answers = claim_output_file(arguments), saved_answers(run)
    for note in (*answers.stray_notes(), *lost_image_notes(run, answers.archive)):
        print(note, file=sys.stderr)
    targets = tag_targets(answers.archive)
    root = Path(os.path.commonpath([Path(os.path.normpath(path)).parent for path in answers.archive.paths]))
    if folder:
        require(
            targets,
            f"--copies needs labels that came from DICOM tags, and {', '.join(answers.archive.targets)} did not; "
            "leave it out, or audit the folder with --label TAG",
        )
        _require_room(folder, root)

    changes: dict[str, list[Change]] = defaultdict(list)
    for change in answers.changes():
        changes[change.path].append(change)
    with monitored():
        corrections = []
        with progress_bar("Reading headers", len(changes)) as advance:
            for path, own in changes.items():
                corrections.append(plan_correction(Path(path), own, targets))
                advance(1)
        refusals = [one.refusal for one in corrections if one.refusal]
        require(not refusals, f"Nothing was written.\n{summarised(refusals)}")

        copied = [one for one in corrections if one.elements and folder]
        places = {one.path: Path(os.path.relpath(one.path, root)) for one in copied}
        copies = {path: folder.absolute() / place for path, place in places.items() if folder}
        rows = [(one.path, *one.uids, *row, copies.get(one.path), one.note) for one in corrections for row in one.rows]
        with destination.writing() as scratch:  # The table appears last, and so marks a finished export.
            write_csv(scratch / out.name, COLUMNS, rows)
            if folder:
                _write_copies(copied, places, folder.resolve(), root)

    print(f"{out}: changes: {len(rows):,}, in files: {sum(bool(one.rows) for one in corrections):,}")
    if n_done := sum(not one.rows for one in corrections):
        print(f"Files that already hold the confirmed value, and are not listed: {n_done:,}")
    if folder:
        print(f"{folder}: corrected copies: {len(copied):,}")
    faults = [printable(f"{one.path}: {one.note}") for one in corrections if one.is_faulty]
    require(not faults, f"These files are listed without UIDs, and not copied:\n{summarised(faults)}")


def _require_room(folder: Path, archive: Path) -> None:
    """In a folder that holds nothing, no copy can land on an original, or follow a link to one."""
    require(
        archive == archive.parent or not folder.resolve().is_relative_to(archive.resolve()),
        f"{folder}: lies in the archive {archive}, where copies would be taken for originals; choose another --copies",
    )
    require(
        not folder.exists() or (folder.is_dir() and all(entry.name.startswith(".") for entry in folder.iterdir())),
        f"{folder}: is not a new or empty folder; choose another --copies",
    )


def _write_copies(corrections: Sequence[Correction], places: dict[Path, Path], folder: Path, archive: Path) -> None:
    """They stay hidden until the last one is on disk."""
    with scratch_folder(folder) as scratch, progress_bar("Writing copies", len(corrections)) as advance:
        for one in corrections:
            copy = scratch / places[one.path]
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.touch(one.path.stat().st_mode & 0o666 | 0o600, exist_ok=False)  # no more readable than its original
            with copy.open("wb") as file:
                write_corrected(one.path, file, one.elements)
                file.flush()
                os.fsync(file.fileno())
            require(version_of(one.path) == one.version, f"{one.path}: changed during the export; export again")
            advance(1)
        _require_room(folder, archive)
        for entry in list(scratch.iterdir()):
            entry.rename(folder / entry.name)
