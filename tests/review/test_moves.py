"""Answers outlast a move of the archive or of the RUN, and an upgrade."""

import csv
import shutil
from pathlib import Path

import pytest
import torch

from ccm_gpu import Review, UserError
from ccm_gpu.curation.archive import Archive, Finding, Kind
from ccm_gpu.review.answers import Change, saved_answers
from ccm_gpu.review.dataset import reviewed_dataset
from ccm_gpu.review.moves import carry_answers_over, moved_images

QUICK = ("method=nearest", "image_size=48")


@pytest.fixture
def released(tmp_path):
    """Version 0.3.0 audited /pacs, where image n shows stripes, checks or rings in turn, and reviewed it."""
    return shutil.copytree(Path(__file__).with_name("released"), tmp_path / "released")


def archive_of(fingerprints):
    rows = torch.arange(len(fingerprints))
    return Archive([*fingerprints], rows[:, None].half(), rows, {}, [], torch.tensor([*fingerprints.values()]))


def test_a_released_audit_and_its_answers_still_open(released):
    review, answers = Review(released), saved_answers(released)
    assert answers.archive.findings == [Finding("/pacs/18.png", Kind.BLANK, "has one grey value throughout")]
    assert answers.changes() == [
        Change("/pacs/00.png", "pattern", "rings", "stripes"),
        *(Change(f"/pacs/{number:02}.png", "pattern", "checks", "squares") for number in (1, 10, 13, 16)),
        Change("/pacs/02.png", "marks", "round", "grid|round"),
    ]
    names = ["stripes", "squares", "rings"]
    assert review.labels() == {f"/pacs/{number:02}.png": names[number % 3] for number in range(18) if number != 7}
    review.undo()
    assert saved_answers(released).given == {"pattern": {"/pacs/00.png": "stripes"}, "marks": {}}


def test_a_released_audit_cannot_follow_a_move_and_says_so(released):
    with pytest.raises(UserError, match=r"no longer where they were audited, such as /pacs/00\.png; put a link"):
        reviewed_dataset(released)
    steps = Review(released).state().steps
    with pytest.raises(UserError, match=r"nothing was written.* put a link"):
        carry_answers_over(released, archive_of({"/new/00.png": 1}))
    assert Review(released).state().steps == steps


def test_answers_follow_their_images_through_another_audit(run_cli, table, tmp_path):
    old, new = shutil.copytree(table.parent, tmp_path / "old/images"), tmp_path / "new/images"
    assert run_cli("audit", old / "labels.csv", "--out", old.parent / "run", *QUICK)[0] == 0
    review = Review(old.parent / "run")
    review.answer({"00.png": "rings", "01.png": "rings"})
    review.exclude(["02.png"])
    review.answer({"03.png": "last"})
    old.parent.rename(new.parent)
    run, out = new.parent / "run", tmp_path / "changes.csv"
    with pytest.raises(UserError, match=r"holds no archive\.npz"):
        review.answer({"04.png": "rings"})
    for words in (["review"], ["train", "--out", tmp_path / "model"], ["export", "--out", out]):
        assert "no longer where they were audited" in run_cli(words[0], run, *words[1:])[2]

    review, again = Review(run), ("audit", new / "labels.csv", "--out", run, "--overwrite")
    assert "the same settings" in run_cli(*again, "method=nearest", "image_size=40")[2]
    (new / "01.png").unlink()
    status, _, err = run_cli(*again, *QUICK, "data.skip_unreadable=true")
    stray = f"not in the audit: 1, such as the one for {old / '01.png'}."
    assert status == 0 and "keep any answers that they had: 35." in err and stray in err
    review.undo()
    assert review.labels()[str(new / "00.png")] == "rings" and str(new / "02.png") not in review.labels()
    assert stray in run_cli("export", run, "--out", out, "--overwrite")[2] and stray in reviewed_dataset(run).notes[0]
    rows = csv.DictReader(out.read_text().splitlines())
    assert [(row["path"], row["new_value"]) for row in rows] == [(str(new / "00.png"), "rings")]


@pytest.mark.parametrize(
    ("earlier", "later", "expected"),
    [
        ({"/a/x": 1, "/a/y": 2}, {"/b/x": 3, "/b/renamed": 2}, {"/a/y": "/b/renamed"}),
        ({"/a/p/IM1": 1, "/a/q/IM1": 1}, {"/b/q/IM1": 1}, {"/a/q/IM1": "/b/q/IM1"}),
        ({"/a/x": 1, "/a/deleted copy": 1}, {"/a/x": 1}, {}),
        ({"/a/x": 1, "/a/y": 1}, {"/b/v": 1, "/b/w": 1}, {}),
        ({"/a/x": 1}, {"/b/x": 1, "/c/x": 1}, {}),
    ],
)
def test_an_image_is_known_by_its_pixels_and_among_copies_by_its_name(earlier, later, expected):
    assert moved_images(archive_of(earlier), archive_of(later)) == expected
