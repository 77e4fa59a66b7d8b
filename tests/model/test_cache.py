import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from ccm_gpu.features.cooccurrence import CountPairs
from ccm_gpu.features.local import Codebook, LocalDescriber
from ccm_gpu.model.cache import CacheSettings, DiskCache, cache_folder
from ccm_gpu.svm.kernels import Kernel


@pytest.fixture
def work_done(run_cli, tmp_path, monkeypatch):
    """Cross-validate with the cache, and return which stages had to run, and the predictions."""
    calls = Counter()
    stages = {"describe": (LocalDescriber, "__call__"), "words": (Codebook, "encode"), "pairs": (CountPairs, "encode")}
    for name, (owner, method) in (stages | {"gram": (Kernel, "__call__")}).items():
        original = getattr(owner, method)

        def counted(*arguments, name=name, original=original, **named):
            calls[name] += 1
            return original(*arguments, **named)

        monkeypatch.setattr(owner, method, counted)

    def run(data, *overrides):
        calls.clear()
        settings = ("method=ccm", "image_size=96", "data.folds=2", "cache.enabled=true", *overrides)
        assert run_cli("crossval", data, "--out", tmp_path / "run", "--overwrite", *settings)[0] == 0
        return set(calls), (tmp_path / "run/predictions.csv").read_text()

    return run


def test_each_change_repeats_only_the_stages_after_it_and_never_alters_a_result(work_done, table):
    everything = {"describe", "words", "pairs", "gram"}
    assert work_done(table)[0] == everything
    for override, repeated in [
        ("svm.C=0.5", set()),
        ("ccm.n_angles=3", {"pairs", "gram"}),
        ("ccm.n_clusters=5", {"words", "pairs", "gram"}),
        ("seed=1", {"words", "pairs", "gram"}),
        ("ccm.n_points=50", everything),
    ]:
        assert work_done(table, override) == (repeated, work_done(table, override, "cache.enabled=false")[1])


def test_the_key_is_a_files_content_and_not_its_name(work_done, table, tmp_path):
    work_done(table)
    copy = shutil.copytree(table.parent, tmp_path / "copy") / table.name
    assert work_done(copy)[0] == set()
    Image.fromarray(np.eye(50, dtype=np.uint8)).save(copy.parent / "00.png")
    assert "describe" in work_done(copy)[0]


def test_the_store_is_private_bounded_and_can_be_cleared(run_cli):
    def stored_bytes():
        return sum(path.stat().st_size for path in cache_folder().rglob("*.val"))

    cache = DiskCache(CacheSettings(gigabytes=0.002), torch.device("cpu"))
    for number in range(90):
        cache.get(str(number), lambda: {"values": torch.zeros(10_000)})
    assert cache_folder().stat().st_mode & 0o777 == 0o700
    assert 0 < stored_bytes() <= 2_000_000
    assert run_cli("clear-cache")[0] == 0 and stored_bytes() == 0
