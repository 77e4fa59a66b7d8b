"""Large images take little memory each, and share one budget."""

import multiprocessing
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from ccm_gpu.data.images import memory, pixels
from ccm_gpu.data.images.reader import load_pixels, load_reduced, load_scaled
from ccm_gpu.ops.scaling import scale_longer_side

PATIENCE = 30  # seconds; only a failing test waits for it


@pytest.fixture
def colours():
    return np.random.default_rng(0).integers(256, size=(301, 200, 3), dtype=np.uint8)


@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "RGB"), ("a.jpg", "CMYK"), ("a.png", "P"), ("a.png", "RGBA")])
def test_bands_give_the_values_of_the_whole(tmp_path, monkeypatch, colours, name, mode):
    Image.fromarray(colours).convert(mode).save(tmp_path / name)
    whole = load_pixels(tmp_path / name)
    monkeypatch.setattr(pixels, "_BAND_PIXELS", 1500)
    np.testing.assert_array_equal(load_pixels(tmp_path / name), whole)
    np.testing.assert_array_equal(load_scaled(tmp_path / name, 50), scale_longer_side(whole.numpy(), 50))


def test_colour_becomes_grey_without_further_copies(monkeypatch, colours):
    monkeypatch.setattr(pixels, "_BAND_PIXELS", 1500)
    tracemalloc.start()
    grey = pixels.to_grey(colours)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * grey.nbytes


@pytest.mark.parametrize(("budget", "n_at_once"), [(2500, 2), (10, 1)])
def test_threads_share_the_budget_until_their_images_are_reduced(monkeypatch, budget, n_at_once):
    monkeypatch.setattr(memory, "_NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(memory, "_budget", memory.Budget(budget))
    together, inside = threading.Barrier(n_at_once, timeout=PATIENCE), []

    def count_company(grey):
        inside.append(grey)
        together.wait()
        count = len(inside)
        together.wait()
        inside.pop()
        return count

    image = np.zeros((10, 10), np.uint8)  # 1,100 bytes by the estimate
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: load_reduced(image, count_company), range(16))) == {n_at_once}


def take_everything():
    with memory.room_for(memory.BUDGET_BYTES, 1):
        pass


def test_a_failure_gives_its_memory_back():
    with pytest.raises(KeyError), memory.room_for(memory.BUDGET_BYTES, 1):
        raise KeyError
    thread = threading.Thread(target=take_everything, daemon=True)
    thread.start()
    thread.join(PATIENCE)
    assert not thread.is_alive()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_held_budget_stops_neither_small_images_nor_a_forked_child(picture):
    with memory.room_for(memory.BUDGET_BYTES, 1):
        load_pixels(picture)
        child = multiprocessing.get_context("fork").Process(target=take_everything, daemon=True)
        child.start()
        child.join(PATIENCE)
    assert child.exitcode == 0
