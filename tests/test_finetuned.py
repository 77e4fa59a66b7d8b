import csv
import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

transformers = pytest.importorskip("transformers")

COLUMNS = "path,predicted,confidence,label,fold,group"


@pytest.fixture(scope="module")
def peer():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "experiments/finetuned.py")))


@pytest.fixture
def run(textures, tmp_path):
    """A crossval's table, in another order than DATA's and with labels of its own. One image has none."""
    lines = [f"{n:02}.png,x,1,{label.upper() * (n > 0)},{n // 18},{n // 3}" for n, label in enumerate(textures[1])]
    (tmp_path / "predictions.csv").write_text("\n".join([COLUMNS, *reversed(lines)]) + "\n")
    return tmp_path


def rows_of(run):
    return list(csv.DictReader((run / "predictions.csv").read_text().splitlines()))


def test_a_tiny_network_learns_the_textures_on_the_runs_folds(peer, run, table, device):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=42, patch_size=7
    )
    transformers.Dinov2Model(config).save_pretrained(run / "backbone")
    words = [run, table, "--out", run / "peer", "--backbone", run / "backbone", "--device", device]
    peer.main([*map(str, words), "--side", "42", "--epochs", "150", "--learning-rate", "3e-3"])

    rows = rows_of(run / "peer")
    assert list(rows[0]) == COLUMNS.split(",")
    assert [row | {"predicted": "x", "confidence": "1"} for row in rows] == rows_of(run)
    assert all(row["predicted"] in ("STRIPES", "CHECKS", "RINGS") and float(row["confidence"]) >= 1 / 3 for row in rows)
    n_errors = sum(row["predicted"] != row["label"] for row in rows[:-1])
    assert n_errors <= 9  # chance would make 23
    metrics = json.loads((run / "peer/metrics.json").read_text())
    assert metrics == {"method": "finetuned", "error_rate": n_errors / 35, "n_images": 35}


def test_training_leaves_out_the_fold_its_groups_and_unlabelled_images(peer):
    cells = [("a", "0", "p"), ("", "0", "q"), ("a", "1", "p"), ("b", "1", "q"), ("b", "1", "r"), ("", "1", "s")]
    rows = [peer.Row("", "", "", *row) for row in [*cells, ("a", "0", ""), ("a", "1", "")]]
    assert peer.training_rows(rows, "0") == [4, 7]


def test_it_refuses_to_overwrite_and_names_an_image_that_the_data_lacks(peer, run, table):
    with pytest.raises(SystemExit, match="is in use"):
        peer.main([str(run), str(table), "--out", str(run)])
    (run / "predictions.csv").write_text(f"{COLUMNS}\nother.png,a,1,a,0,0\n")
    with pytest.raises(SystemExit, match=r"lacks other\.png"):
        peer.main([str(run), str(table), "--out", str(run / "peer")])
