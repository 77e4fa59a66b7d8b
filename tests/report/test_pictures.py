import io

import numpy as np
import pytest
from PIL import Image

from ccm_gpu.report import pictures

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

AWKWARD = r"$\nonsense{$ 胸部 हाथ " + "caf\udce9 " + "long " * 60
IMAGE = np.linspace(0, 1, 60 * 80, dtype=np.float32).reshape(60, 80)
DEEP_RED, DEEP_BLUE = (103, 0, 31), (5, 48, 97)  # the ends of the signed colour map
RED, BLUE = (196, 70, 32), (31, 95, 150)


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png), formats=["PNG"]).convert("RGB")).astype(int)


def where(picture, colour):
    """The (x, y) of the pixels of a colour, as fractions of the picture's size."""
    y, x = np.nonzero(np.abs(picture - colour).max(2) <= 3)
    assert len(x)
    return x / picture.shape[1], y / picture.shape[0]


def test_shares_are_red_for_and_blue_against_at_their_points():
    points = [[10, 50], [50, 10], [-1, -1]]
    picture = pixels(pictures.draw_point_shares(IMAGE, points, [0, 3, -1], [2.0, -2.0, 99.0], AWKWARD))
    without_bar = picture[:, : int(0.9 * picture.shape[1])]
    (red_x, red_y), (blue_x, blue_y) = where(without_bar, DEEP_RED), where(without_bar, DEEP_BLUE)
    assert 0.6 < red_x.mean() < blue_x.mean()
    assert red_y.mean() > blue_y.mean()


def test_an_image_without_points_is_drawn():
    picture = pixels(pictures.draw_point_shares(np.zeros((9, 9)), [[-1, -1]], [-1], [0.0], "blank"))
    assert (picture.sum(2) == 0).mean() > 0.4


def test_the_occlusion_grid_covers_the_image():
    picture = pixels(pictures.draw_occlusion(np.zeros((60, 80)), [[1.0, 0], [0, -1.0]], AWKWARD))
    (red_x, red_y), (blue_x, blue_y) = (where(picture, 0.6 * np.array(colour)) for colour in (DEEP_RED, DEEP_BLUE))
    assert red_x.mean() < blue_x.mean()
    assert red_y.mean() < blue_y.mean()
    assert len(red_x) > 0.04 * picture[..., 0].size


def test_the_contact_sheet_frames_the_first_image():
    picture = pixels(pictures.draw_contact_sheet([IMAGE, IMAGE.T] * 4, ["query", AWKWARD] * 4))
    x, y = where(picture, RED)
    assert x.max() < 1 / 5
    assert y.max() < 1 / 2


def test_a_sweep_sorts_numbers_marks_the_best_and_skips_fixed_keys():
    def draw(**fixed):
        return pictures.draw_sweep([{"svm.C": value, **fixed} for value in ("100", "3", "20")], [0.1, 0.3, 0.2])

    x, y = where(pixels(draw()), RED)
    assert x.max() > 0.8
    assert y[x.argmax()] > 0.7
    assert draw(method="ccm") == draw()


@pytest.mark.parametrize("settings", [[{}], [{AWKWARD: AWKWARD}, {"seed": "1"}]])
def test_odd_sweeps_are_drawn(settings):
    picture = pixels(pictures.draw_sweep(settings, [0.1] * len(settings)))
    assert len(where(picture, RED)[0]) > 20  # the ring around the best job


def test_curves_share_one_error_axis():
    high = ([100, 1000], [0.5, 0.4], [0.45, 0.35], [0.55, 0.45])
    low = (["haar", "db2"], [0.1, 0.1], [0.05, 0.05], [0.15, 0.15])
    x, y = where(pixels(pictures.draw_curves({"points": high, AWKWARD: low}, "error")), BLUE)
    assert y[x < 0.5].max() < y[x > 0.5].min()
