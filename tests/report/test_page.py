import base64
import html
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from ccm_gpu.report.page import MAX_CARDS, Card, Section, render_page

MARKUP = '"></td></pre><script>document.title = "ran"</script>{{ 7 * 7 }}&amp;'
METRICS = {
    "error_rate": 0.25,
    "error_interval": [0.046, 0.699],
    "balanced_accuracy": 0.75,
    "largest_class_error": 0.5,
    "n_images": 4,
    "scored_on": "test images",
    "method": "ccm",
    "device": "cpu",
    "kernels": "numba",
    "solver": "smo",
    "seconds": {"features": 1.5, "training": 0.25},
    "notes": [],
    "classes": {"hand": {"auc": 0.875}},
}


def render(metrics=(), title="A run", config="seed: 0", **changes):
    arguments = {
        "name": "",
        "figures": METRICS | dict(metrics),
        "is_set": False,
        "labels": ["hand", "hand", "foot", "foot"],
        "predicted": ["hand", "foot", "foot", "foot"],
        "risk_coverage": (np.array([0.25, 0.5, 0.75, 1]), np.array([0, 0, 0, 0.25])),
        "gallery_title": "Worst errors",
        "gallery": [],
    }
    section = Section(**arguments | changes)
    return render_page(title=title, metrics=section.figures, config=config, sections=[section])


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL)).split())


def card(image=None, text="a.png"):
    return Card(image, text, text, text, 0.875, "confidence")


def many_classes(n_classes, n_images):
    rng = np.random.default_rng(0)
    names = np.array([f"x-ray, plain radiography, coronal, upper extremity, part {k}, bones" for k in range(n_classes)])
    labels = np.arange(n_images) % n_classes
    predicted = np.where(rng.random(n_images) < 0.3, rng.integers(n_classes, size=n_images), labels)
    return {"labels": names[labels].tolist(), "predicted": names[predicted].tolist()}


def test_shows_the_figures():
    page = render({"notes": ["Two images are alike."]})
    for expected in [
        "Error rate 25.0% 95% interval 4.6% to 69.9%",
        "Images 4 test images",
        "Two images are alike.",
        "hand 2 1 50.0% 100.0% 0.875 foot (1)",
        "foot 2 0 100.0% 66.7%",
        "features 1.50 s",
        "seed: 0",
    ]:
        assert expected in text_of(page)
    assert 'points="130.0,220.0 260.0,220.0 390.0,220.0 520.0,23.6 "' in page  # 25% on an axis up to 28%


def test_shows_the_optional_figures():
    extras = {
        "calibration_error": 0.031,
        "hierarchical_error": {"score": 12.34, "mean": 0.0123, "official": False},
        "review": {"target_error": 0.02, "marked_fraction": 0.3, "error_of_rest": 0.018},
    }
    text = text_of(render(extras))
    for expected in ["Calibration error 3.1%", "12.3 0.012 an image, unofficial", "1.8% of the rest"]:
        assert expected in text


def test_a_run_that_scored_nothing():
    nothing = dict.fromkeys(["error_rate", "error_interval", "balanced_accuracy"])
    text = text_of(render(nothing, labels=[], predicted=[], risk_coverage=None))
    assert "none was scored" in text
    assert not re.search("Error rate|Confusion|Risk|None", text)


def test_a_thumbnail_is_small_and_holds_only_pixels(tmp_path):
    exif = Image.Exif()
    exif[0x010E] = "private description"
    Image.linear_gradient("L").resize((800, 400)).point(lambda grey: grey // 8).save(
        tmp_path / "a.jpg", exif=exif, comment="private comment"
    )
    (encoded,) = re.findall(r'src="data:image/jpeg;base64,([^"]+)"', render(gallery=[card(tmp_path / "a.jpg")]))
    jpeg = base64.b64decode(encoded)
    assert b"private" not in jpeg
    assert Image.open(io.BytesIO(jpeg)).size == (192, 96)
    assert Image.open(io.BytesIO(jpeg)).getextrema() == pytest.approx((0, 255), abs=3)  # stretched


def test_cards_without_a_picture(tmp_path):
    page = render(gallery=[card(None), card(tmp_path / "gone.png", "caf\udce9.png")])
    assert "<img" not in page
    assert page.count("could not be read") == 1
    assert b"caf?.png" in page.encode()


def test_size_is_bounded():
    coverage = np.linspace(0, 1, 100_000)
    page = render(**many_classes(1000, 100_000), risk_coverage=(coverage, coverage / 3), gallery=[card()] * 5000)
    assert len(page) < 400_000
    assert page.count("<figure>") == MAX_CARDS
    assert "60 of 1,000 classes" in text_of(page)


@pytest.fixture
def in_browser(tmp_path):
    """Open a page in Chromium, in a frame as wide as a laptop's window, and evaluate JavaScript on its document `d`."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")

    def evaluate(page, expression):
        script = f"const d = this.contentDocument; document.body.textContent = JSON.stringify({expression})"
        frame = f'<iframe width=1366 height=768 onload="{html.escape(script)}" srcdoc="{html.escape(page)}"></iframe>'
        (tmp_path / "frame.html").write_text(f"<!doctype html><meta charset=utf-8><body>{frame}", encoding="utf-8")
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
        flags += " --disable-component-update --disable-sync --dump-dom"
        flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
        command = [
            chromium,
            *flags.split(),
            f"--user-data-dir={tmp_path / 'profile'}",
            (tmp_path / "frame.html").as_uri(),
        ]
        dom = subprocess.run(command, capture_output=True, check=True, encoding="utf-8", timeout=90).stdout
        return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))

    return evaluate


def test_markup_stays_text_and_pictures_load_in_a_browser(in_browser):
    page = render(
        {"notes": [MARKUP], "method": MARKUP, "seconds": {MARKUP: 1}},
        title=MARKUP,
        config=MARKUP,
        labels=[MARKUP],
        predicted=["胸部"],
        gallery_title=MARKUP,
        gallery=[card(np.eye(20, dtype=np.float32), MARKUP)],
    )
    places = ["h1", ".facts b", ".notes li", ".matrix tbody th", ".gallery h2", "figure p", "figure dd", ".name", "pre"]
    found = in_browser(
        page,
        f"""{{texts: {places}.map(place => d.querySelector(place).textContent),
        title: d.title, scripts: d.scripts.length, pictures: [...d.images].map(image => image.naturalWidth),
        outside: d.querySelectorAll('[href], [src]:not([src^="data:"])').length}}""",
    )
    assert found == {"texts": [MARKUP] * len(places), "title": MARKUP, "scripts": 0, "pictures": [192], "outside": 0}


def test_57_long_labels_fit_a_laptop_screen_in_a_browser(in_browser):
    found = in_browser(
        render(**many_classes(57, 10_000)),
        """{cells: d.querySelectorAll('.matrix tbody td').length,
        overflowing: [...d.querySelectorAll('html, .scroll, .matrix tbody td, .matrix span')]
            .filter(part => part.scrollWidth > part.clientWidth).map(part => part.tagName)}""",
    )
    assert found == {"cells": 57 * 57, "overflowing": []}
