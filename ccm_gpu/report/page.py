"""A run's report: one HTML file with no scripts, which needs nothing outside itself."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ccm_gpu.data.images.reader import ImageSource
from ccm_gpu.errors import UserError
from ccm_gpu.report.confusion import tabulate
from ccm_gpu.report.counts import FINDINGS, label_sentences
from ccm_gpu.report.thumbnails import thumbnail_jpeg
from ccm_gpu.runtime.threads import parallel_map

MAX_CARDS = 60
THUMBNAIL_SIDE = 192
MAX_CURVE_POINTS = 400
RISK_AXIS_TOPS = (0.01, 0.02, 0.04, 0.08, 0.12, 0.16, 0.2, 0.28, 0.4, 0.6, 0.8, 1.0)  # each has round quarters


@dataclass
class Card:
    """One image of the gallery. Without `image` the card is text only."""

    image: ImageSource | None
    name: str
    label: str | None = None
    predicted: str | None = None
    value: float | None = None
    value_name: str = ""
    note: str = ""


@dataclass
class Section:
    """One target's part of the page. Its `name` is empty if it is the only one."""

    name: str
    figures: dict[str, Any]  # as metrics.json holds them
    is_set: bool
    labels: Sequence[str]
    predicted: Sequence[str]
    risk_coverage: tuple[np.ndarray, np.ndarray] | None  # rising shares of the images, surest first, and their errors
    gallery_title: str
    gallery: Sequence[Card]  # the first MAX_CARDS are shown


def render_page(
    *,
    title: str,
    metrics: dict[str, Any],
    config: str,
    sections: Sequence[Section],
    findings: Mapping[str, Sequence[Card]] = {},
) -> str:
    """Return the page as text, to be saved as UTF-8. `findings` has some examples of each kind that an audit found."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ccm_gpu.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent="{:.1%}".format, thousands="{:,.0f}".format)
    page = environment.get_template("page.html").render(
        title=title,
        metrics=metrics,
        config=config,
        sections=[*map(_view, sections)],
        findings={kind: _with_pictures(cards) for kind, cards in findings.items()},
        kinds=FINDINGS,
        label_sentences=label_sentences,
    )
    return page.encode(errors="replace").decode()  # a file name need not be valid Unicode


def _view(section: Section) -> dict[str, Any]:
    curve, gallery = section.risk_coverage, section.gallery
    return vars(section) | {
        "confusion": tabulate(section.labels, section.predicted),
        "curve": _curve(*curve) if curve is not None and len(curve[0]) else None,
        "gallery": _with_pictures(gallery[:MAX_CARDS]),
        "n_cards": len(gallery),
    }


def _with_pictures(cards: Sequence[Card]) -> list[tuple[Card, str | None]]:
    return list(zip(cards, parallel_map(_picture, cards), strict=True))


def _picture(card: Card) -> str | None:
    if card.image is None:
        return None
    try:
        return "data:image/jpeg;base64," + base64.b64encode(thumbnail_jpeg(card.image, THUMBNAIL_SIDE)).decode()
    except UserError:  # a file moved during the run must not cost the user the finished run
        return None


def _curve(coverage: np.ndarray, risk: np.ndarray) -> dict[str, Any]:
    kept = np.linspace(0, len(risk) - 1, min(len(risk), MAX_CURVE_POINTS)).round().astype(int)
    top = next(top for top in RISK_AXIS_TOPS if top >= risk[kept].max())
    return {"top": top, "points": list(zip(coverage[kept].tolist(), risk[kept].tolist(), strict=True))}
