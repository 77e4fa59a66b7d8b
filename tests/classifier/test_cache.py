import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from ccm_gpu.data.images.reader import load_scaled
from ccm_gpu.errors import require
from ccm_gpu.features.cues.cooccurrence import CountPairs
from ccm_gpu.features.cues.local import Codebook, LocalDescriber
from ccm_gpu.runtime import cache
from ccm_gpu.runtime.cache import CacheSettings, DiskCache, cache_folder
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


def test_a_failure_to_read_is_not_kept(work_done, table, tmp_path, monkeypatch):
    def failing(image, *how):
        require(image.name != "03.png", f"{image}: the share is down")
        return load_scaled(image, *how)

    with monkeypatch.context() as patch:
        patch.setattr("ccm_gpu.features.extractor.load_scaled", failing)
        assert "03.png" not in work_done(table, "data.skip_unreadable=true")[1]
    assert work_done(table)[1] == work_done(table, "cache.enabled=false")[1]


def test_a_new_decoder_gets_new_keys(monkeypatch):
    versions, before = cache.library_versions(), cache.code_version()
    assert {"imagecodecs", "tifffile", "faiss-cpu", "pywavelets", "torch"} <= versions.keys()
    monkeypatch.setattr(cache, "library_versions", lambda: versions | {"imagecodecs": "0"})
    assert cache.code_version.__wrapped__() != before


def test_a_full_passing_store_starts_afresh():
    store = cache.PassingStore(limit=10)
    for key in ("aaaa", "bbbb", "cccc", "dddd"):
        store.put(key, key.encode())
    assert [*map(store.get, ("aaaa", "bbbb", "cccc", "dddd"))] == [None, None, b"cccc", b"dddd"]


def test_the_store_is_private_bounded_and_can_be_cleared(run_cli):
    def stored_bytes():
        return sum(path.stat().st_size for path in cache_folder().rglob("*.val"))

    store = DiskCache(CacheSettings(enabled=True, gigabytes=0.002), "cpu")
    for number in range(90):
        store.get(str(number), lambda: {"values": torch.zeros(10_000)})
    assert cache_folder().stat().st_mode & 0o777 == 0o700
    assert 0 < stored_bytes() <= 2_000_000
    assert run_cli("clear-cache")[0] == 0 and stored_bytes() == 0
