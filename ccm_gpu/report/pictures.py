"""Pictures that explain a decision or sum up an experiment, each returned as the bytes of a PNG file."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ccm_gpu.data.images.reader import ImageSource
from ccm_gpu.report.thumbnails import thumbnail

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

SOFTWARE = "ccm-gpu"  # in each file's header, by which an earlier picture of ours is told from the user's own
BLUE, RED = "#1f5f96", "#c44620"
STYLE = {
    "text.parse_math": False,  # a $ in a label or a file name is just a $
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e3e7ec",
    "savefig.dpi": 130,
}


def draw_point_shares(image: ArrayLike, points: ArrayLike, words: ArrayLike, shares: ArrayLike, title: str) -> bytes:
    """Show the salient points (N, 2) as (x, y), their words, and their signed shares of the decision.

    Points whose word is -1 are missing, and are left out.
    """
    from matplotlib import colormaps

    present = np.asarray(words) >= 0
    strongest_last = np.abs(np.asarray(shares)[present]).argsort()
    xy, words, shares = (np.asarray(values)[present][strongest_last] for values in (points, words, shares))
    x, y = xy.T
    n_words = int(words.max(initial=0)) + 1
    colours = colormaps["tab20"](words) if n_words <= 20 else colormaps["turbo"](words / n_words)

    with _picture(3, columns=3, size=_image_size(image, 4.2), title=title) as (axes, png):
        for panel, heading in zip(axes, ("Salient points", "Cluster index", "Share of the decision"), strict=True):
            _show(panel, image, heading, brightness=0.6)  # dimmed, so that the dots stand out
        axes[0].scatter(x, y, s=5, color="#ffc83c", linewidths=0)
        axes[1].scatter(x, y, s=12, color=colours, linewidths=0)
        dots = axes[2].scatter(x, y, s=14, c=shares, linewidths=0, **_signed(shares))
        _colour_bar(axes[2], dots, "against  ←  share  →  for")
    return png.getvalue()


def draw_occlusion(image: ArrayLike, drops: ArrayLike, title: str) -> bytes:
    """Show how much the decision value drops when each cell of a grid (h, w) over the image is hidden."""
    with _picture(2, columns=2, size=_image_size(image, 4.6), title=title) as (axes, png):
        _show(axes[0], image, "Image")
        extent = _show(axes[1], image, "Drop in the decision value when hidden")
        cells = axes[1].imshow(np.asarray(drops), extent=extent, alpha=0.6, interpolation="nearest", **_signed(drops))
        _colour_bar(axes[1], cells, "against  ←  drop  →  for")
    return png.getvalue()


def draw_contact_sheet(images: Sequence[ImageSource], captions: Sequence[str]) -> bytes:
    """Lay out images with their captions. The first, the query, is framed."""
    captions = [_wrapped(caption, 28) for caption in captions]
    n_lines = max(caption.count("\n") + 1 for caption in captions)
    with _picture(len(images), columns=6, size=(2.2, 2.2 + 0.15 * n_lines)) as (axes, png):
        for panel, source, caption in zip(axes, images, captions, strict=True):
            _show(panel, thumbnail(source, 280), "")
            panel.set(box_aspect=1, adjustable="datalim", anchor="N")
            panel.set_xlabel(caption, fontsize=8)
        axes[0].spines[:].set(visible=True, color=RED, linewidth=3)
        axes[0].xaxis.label.set(color=RED)
    return png.getvalue()


def draw_sweep(settings: Sequence[dict[str, str]], errors: Sequence[float]) -> bytes:
    """Plot every job's error against each key that varies, or against the job's number if none does."""
    keys = dict.fromkeys(key for setting in settings for key in setting)
    columns = {key: [setting.get(key, "default") for setting in settings] for key in keys}
    varying = {key: values for key, values in columns.items() if len(set(values)) > 1}
    varying = varying or {"job": [str(job) for job in range(len(settings))]}
    best = int(np.argmin(errors))

    with _picture(len(varying), columns=3, size=(4.2, 3.4)) as (axes, png):
        for panel, (key, values) in zip(axes, varying.items(), strict=True):
            places = _place_values(panel, key, values)
            panel.scatter(places, errors, color=BLUE, alpha=0.7, linewidths=0)
            label = f"best: {errors[best]:.1%}"
            panel.scatter(places[best], errors[best], s=130, facecolors="none", edgecolors=RED, label=label)
            _error_axis(panel, "error rate")
        axes[0].legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    return png.getvalue()


def draw_curves(
    panels: dict[str, tuple[Sequence[Any], Sequence[float], Sequence[float], Sequence[float]]], y_label: str
) -> bytes:
    """Plot, for each parameter, (values, errors, lows, highs): the error and its interval, given as fractions."""
    with _picture(len(panels), columns=2 if len(panels) == 4 else 3, size=(4.2, 3.0)) as (axes, png):
        for panel, (name, (values, *series)) in zip(axes, panels.items(), strict=True):
            places = _place_values(panel, name, [str(value) for value in values])
            places, errors, lows, highs = np.array([places, *series])[:, np.argsort(places)]
            panel.vlines(places, lows, highs, color=BLUE, alpha=0.25, linewidth=5)
            panel.plot(places, errors, "o-", color=BLUE, markersize=4)
            _error_axis(panel, y_label)
            panel.sharey(axes[0])
        axes[0].autoscale(axis="y")
    return png.getvalue()


@contextmanager
def _picture(
    n_panels: int, columns: int, size: tuple[float, float], title: str = ""
) -> Iterator[tuple[list["Axes"], io.BytesIO]]:
    """Yield panels of `size` inches to draw on, and a buffer that holds their PNG once the block has ended."""
    from matplotlib import style
    from matplotlib.figure import Figure

    columns = min(columns, n_panels)
    rows = math.ceil(n_panels / columns)
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure((size[0] * columns, size[1] * rows), layout="compressed")
        if title:
            figure.suptitle(_wrapped(title, 90), fontsize=12)
        png = io.BytesIO()
        yield [figure.add_subplot(rows, columns, index + 1) for index in range(n_panels)], png
        figure.savefig(png, format="png", bbox_inches="tight", metadata={"Software": SOFTWARE})


def _wrapped(text: str, width: int) -> str:
    text = text.encode(errors="replace").decode()  # a file name need not be valid Unicode
    return "\n".join(textwrap.fill(line, width, max_lines=4, placeholder="…") for line in text.splitlines())


def _image_size(image: ArrayLike, width: float) -> tuple[float, float]:
    rows, columns = np.shape(image)
    return width, width * min(max(rows / columns, 0.6), 1.4) + 0.4


def _show(panel: "Axes", image: Any, heading: str, brightness: float = 1) -> tuple[float, float, float, float]:
    shown = panel.imshow(np.asarray(image), cmap="gray", alpha=brightness)
    panel.set(title=heading, facecolor="black", xticks=[], yticks=[])
    panel.spines[:].set_visible(False)
    return shown.get_extent()


def _signed(values: ArrayLike) -> dict[str, Any]:
    """Colours with white at zero: red for the decision, blue against it."""
    reach = float(np.abs(np.asarray(values)).max(initial=0)) or 1.0
    return {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}


def _colour_bar(panel: "Axes", colours: "ScalarMappable", label: str) -> None:
    panel.figure.colorbar(colours, ax=panel, label=label)


def _place_values(panel: "Axes", name: str, values: Sequence[str]) -> list[int]:
    """Space the distinct values evenly along x, numbers in rising order, and return each value's place."""
    distinct = list(dict.fromkeys(values))
    with suppress(ValueError):
        distinct = sorted(distinct, key=float)
    crowded = len(distinct) * max(map(len, distinct)) > 40
    panel.set_xticks(range(len(distinct)), [_wrapped(value, 24) for value in distinct], rotation=90 if crowded else 0)
    panel.set(xlabel=_wrapped(name, 50), xlim=(-0.5, len(distinct) - 0.5))
    return [distinct.index(value) for value in values]


def _error_axis(panel: "Axes", label: str) -> None:
    from matplotlib.ticker import PercentFormatter

    panel.set_ylabel(label)
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.grid(axis="y")
