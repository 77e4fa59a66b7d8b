"""The bodies of the demo's phantoms: tubes and ovals of bone and soft tissue.

They lie on a plane of about [-1, 1] squared, with y pointing down.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

Point = tuple[float, float]
Knot = tuple[float, float, float]  # x, y and radius.


class Body:
    """The thickness of bone and of soft tissue along the ray through each pixel."""

    def __init__(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> None:
        self.x, self.y, self.rng = x, y, rng
        self.flesh = np.zeros_like(x)
        self.bone = np.zeros_like(x)
        self.build = rng.uniform(0.88, 1.15)
        steps = [[grid[1, 0] - grid[0, 0], grid[0, 1] - grid[0, 0], grid[0, 0]] for grid in (x, y)]
        self._to_pixels = np.linalg.inv([*steps, [0, 0, 1]])[:2].tolist()  # The pose is affine.

    def vary(self, spread: float) -> float:
        return self.rng.normal(0, spread)

    def limb(self, *knots: Knot) -> None:
        """Soft tissue around a line of knots."""
        for start, end in pairwise(knots):
            window, distance, along = self._near(start, end, max(start[2], end[2]) * self.build)
            radius = (start[2] + (end[2] - start[2]) * along) * self.build
            np.maximum(self.flesh[window], _chord(radius, distance), out=self.flesh[window])

    def long_bone(self, start: Knot, end: Knot, shaft: float) -> None:
        """A tube of cortex that flares into a spongy head at each end."""
        window, distance, along = self._near(start, end, max(start[2], end[2], shaft))
        flare_start, flare_end = (1 - along) ** 5, along**5
        radius = shaft + (start[2] - shaft) * flare_start + (end[2] - shaft) * flare_end
        spongy = flare_start + flare_end
        marrow = _chord(radius * (0.62 + 0.3 * spongy), distance)
        self.bone[window] += _chord(radius, distance) - (0.85 - 0.25 * spongy) * marrow

    def curved_bone(self, points: Sequence[Point], radius: float, density: float = 1) -> None:
        nearest = np.full_like(self.x, radius)
        for start, end in pairwise(points):
            window, distance, _ = self._near(start, end, radius)
            np.minimum(nearest[window], distance, out=nearest[window])
        inside = nearest < radius
        distance = nearest[inside]
        self.bone[inside] += density * (_chord(radius, distance) - 0.7 * _chord(0.75 * radius, distance))

    def small_bone(self, centre: Point, radii: Point, turn: float = 0, density: float = 1) -> None:
        window, distance = self._oval(centre, radii, turn, squareness=0.55)
        self.bone[window] += density * min(radii) * (_chord(1, distance) - 0.65 * _chord(0.9, distance))

    def organ(self, centre: Point, radii: Point, depth: float, turn: float = 0) -> None:
        """An oval of soft tissue, or of air if `depth` is negative."""
        window, distance = self._oval(centre, radii, turn, squareness=0.25)
        self.flesh[window] += depth * _chord(1, distance) / 2

    def _window(self, start: Sequence[float], end: Sequence[float], margin: float) -> tuple[slice, slice]:
        """The rows and columns that can come within `margin` of the box between two points."""
        slices = []
        for per_x, per_y, offset in self._to_pixels:
            ends = (per_x * start[0] + per_y * start[1] + offset, per_x * end[0] + per_y * end[1] + offset)
            reach = margin * math.hypot(per_x, per_y) + 1
            slices.append(slice(max(int(min(ends) - reach), 0), max(int(max(ends) + reach), 0)))
        return slices[0], slices[1]

    def _near(
        self, start: Sequence[float], end: Sequence[float], margin: float
    ) -> tuple[tuple[slice, slice], np.ndarray, np.ndarray]:
        """A window around a segment, each pixel's distance from it, and how far along it (0 to 1) the pixel lies."""
        window = self._window(start, end, margin)
        x, y = self.x[window] - float(start[0]), self.y[window] - float(start[1])
        dx, dy = float(end[0] - start[0]), float(end[1] - start[1])
        along = ((x * dx + y * dy) / (dx * dx + dy * dy)).clip(0, 1)
        return window, np.sqrt((x - along * dx) ** 2 + (y - along * dy) ** 2), along

    def _oval(
        self, centre: Point, radii: Point, turn: float, squareness: float
    ) -> tuple[tuple[slice, slice], np.ndarray]:
        """A window around an oval, and a distance from its centre that is 1 on its edge."""
        window = self._window(centre, centre, 1.2 * max(radii))
        x, y = turned(self.x[window] - float(centre[0]), self.y[window] - float(centre[1]), turn)
        x, y = (x / radii[0]) ** 2, (y / radii[1]) ** 2
        return window, np.sqrt((1 - squareness) * (x + y) + squareness * np.sqrt(x * x + y * y))


def _chord(radius: float | np.ndarray, distance: np.ndarray) -> np.ndarray:
    return 2 * np.sqrt(np.maximum(radius**2 - distance**2, 0))


def turned(x: np.ndarray, y: np.ndarray, angle: float) -> tuple[np.ndarray, np.ndarray]:
    cos, sin = math.cos(angle), math.sin(angle)
    return cos * x + sin * y, cos * y - sin * x


def _arc(centre: Point, radii: Point, start: float, end: float) -> list[Point]:
    angles = np.radians(np.linspace(start, end, 9)).tolist()
    return [(centre[0] + radii[0] * math.cos(angle), centre[1] + radii[1] * math.sin(angle)) for angle in angles]


def _digit(body: Body, base: Point, angle: float, lengths: Sequence[float], radius: float, spread: float) -> None:
    """A chain of ever thinner bones, which leaves `base` at `angle` from straight up."""
    x, y = base
    for index, length in enumerate(lengths):
        dx, dy = math.sin(angle), -math.cos(angle)
        start, end = (x + radius * dx, y + radius * dy), (x + (length - radius) * dx, y + (length - radius) * dy)
        body.long_bone((*start, 1.1 * radius), (*end, radius), 0.62 * radius)
        x, y = x + length * dx, y + length * dy
        body.limb((*start, (1.7 if index else 2.4) * radius), (x, y, 1.6 * radius))
        angle += body.vary(0.04) + (0 if index else spread * angle)
        radius *= 0.83


def _hand(body: Body) -> None:
    body.limb((0, 1.8, 0.3), (0, 0.72, 0.24), (0, 0.45, 0.25))
    body.long_bone((-0.07, 0.8, 0.12), (-0.1, 2.2, 0.07), 0.06)
    body.long_bone((0.13, 0.79, 0.06), (0.12, 2.2, 0.09), 0.045)
    for y in (0.5, 0.61):
        for x in (-0.15, -0.05, 0.05, 0.15):
            body.small_bone((x + body.vary(0.01), y + body.vary(0.015)), (0.062, 0.052), body.vary(1), 1.3)
    spread = body.rng.uniform(-0.3, 0.9)
    for x, angle, size in ((-0.13, -0.15, 1), (-0.03, -0.02, 1.04), (0.06, 0.12, 0.97), (0.15, 0.28, 0.82)):
        _digit(body, (x, 0.45), angle, [size * length for length in (0.53, 0.35, 0.22, 0.16)], 0.052, spread)
    _digit(body, (-0.19, 0.53), -0.75 + body.vary(0.13), (0.36, 0.27, 0.2), 0.06, -0.25)


def _foot(body: Body) -> None:
    body.limb((0.02, 1.2, 0.3), (0, 0.6, 0.3), (0, -0.15, 0.29))
    body.small_bone((0.08, 0.9), (0.16, 0.32), 0.1, 0.8)
    body.small_bone((-0.07, 0.76), (0.14, 0.2), -0.2, 0.8)
    body.small_bone((-0.09, 0.5), (0.16, 0.07), body.vary(0.1))
    for x, y, width in ((-0.18, 0.32, 0.075), (-0.05, 0.33, 0.055), (0.05, 0.35, 0.055), (0.17, 0.44, 0.09)):
        body.small_bone((x + body.vary(0.01), y), (width, 0.11), body.vary(0.15))
    spread = body.rng.uniform(-0.9, 0.3)
    _digit(body, (-0.18, 0.21), -0.1, (0.55, 0.27, 0.21), 0.085, spread - 0.6)
    for x, y, angle, size in (
        (-0.05, 0.22, 0, 1),
        (0.04, 0.25, 0.06, 0.97),
        (0.13, 0.3, 0.11, 0.93),
        (0.22, 0.37, 0.16, 0.87),
    ):
        _digit(body, (x, y), angle, [size * length for length in (0.65, 0.24, 0.11, 0.09)], 0.047, spread)


def _knee(body: Body) -> None:
    lean, gap = body.vary(0.12), body.rng.uniform(0, 0.03)
    body.limb((lean, -2, 0.62), (0, 0, 0.44), (0.03, 0.9, 0.42), (0, 2.2, 0.34))
    body.long_bone((0, -0.33, 0.27), (lean, -2.4, 0.14), 0.125)
    for side in (-1, 1):
        body.small_bone((0.17 * side, -0.18), (0.15, 0.17), 0.2 * side, 0.7)
    body.small_bone((body.vary(0.04), -0.4 + body.vary(0.05)), (0.17, 0.18), 0.7, 0.5)
    body.small_bone((0, 0.12 + gap), (0.33, 0.1), density=1.2)
    body.long_bone((0, 0.29 + gap, 0.25), (-0.03, 2.4, 0.12), 0.105)
    body.long_bone((0.27, 0.4, 0.085), (0.22, 2.4, 0.05), 0.04)


def _elbow(body: Body) -> None:
    lean = 0.2 + body.vary(0.15)
    body.limb((0, -2, 0.46), (0, -0.2, 0.37), (0.2 * lean, 0.45, 0.42), (lean, 2.2, 0.28))
    body.long_bone((0, -0.24, 0.22), (0, -2.4, 0.12), 0.1)
    body.small_bone((-0.03, -0.17), (0.3, 0.11), 0.1, 0.9)
    for side in (-1, 1):
        body.small_bone((0.12 * side, -0.06), (0.12, 0.1), density=0.8)
    body.long_bone((-0.08, -0.02, 0.15), (lean - 0.12, 2.3, 0.06), 0.07)
    body.small_bone((0.16, 0.11), (0.11, 0.05), density=1.2)
    body.long_bone((0.16, 0.17, 0.085), (lean + 0.2, 2.3, 0.11), 0.06)


def _spine(body: Body, top: float, bottom: float, step: float) -> None:
    curve = body.vary(0.025)
    for y in np.arange(top, bottom, step).tolist():
        x = curve * math.sin(3 * y)
        body.small_bone((x, y), (0.7 * step, 0.45 * step), density=2.2)
        body.small_bone((x, y + 0.2 * step), (0.12 * step, 0.3 * step), density=3)


def _chest(body: Body) -> None:
    body.organ((0, 0.35), (0.92, 1.3), 1.25)
    body.limb((-1.2, -0.5, 0.22), (0, -0.66, 0.26), (1.2, -0.5, 0.22))
    body.limb((0, -1.6, 0.22), (0, -0.6, 0.26))
    breath = body.rng.uniform(0.58, 0.7)
    for side in (-1, 1):
        body.organ((0.39 * side, breath - 0.74), (0.3, breath), -0.85, -0.16 * side)
        body.organ((0.38 * side, 2 * breath - 0.55 + 0.03 * side), (0.38, 0.3), 0.4)
        body.curved_bone([(0.08 * side, -0.55), (0.35 * side, -0.62), (0.7 * side, -0.72 + body.vary(0.03))], 0.03, 2)
        body.long_bone((0.92 * side, -0.56, 0.12), (1.15 * side, 0.7, 0.07), 0.055)
        for rib in range(10):
            reach = 0.17 + 0.2 * math.sin(min(rib / 3.6, 1.65))
            centre = (side * (0.03 + reach), -0.66 + 0.135 * rib + 0.3 * reach)
            body.curved_bone(_arc(centre, (side * reach, 0.5 * reach), -150, 50), 0.026, 1.7)
    body.organ((0.1, 0.24), (body.rng.uniform(0.26, 0.36), 0.24), 0.5, 0.5)
    _spine(body, -1.3, 1.5, 0.115)


def _pelvis(body: Body) -> None:
    body.organ((0, -0.35), (1.02, 1.25), 1.0)
    inlet = body.rng.uniform(0.27, 0.35)
    for side in (-1, 1):
        thigh = 0.6 + body.vary(0.07)
        body.limb((0.55 * side, 0.3, 0.42), (thigh * side, 1.8, 0.38))
        body.small_bone((0.47 * side, -0.33), (0.25, 0.34), 0.55 * side, 0.8)
        body.curved_bone(_arc((0, 0.03), (side * (inlet + 0.05), 0.34), -50, 82), 0.055, 2)
        body.curved_bone(_arc((0.22 * side, 0.44), (0.15 * side, 0.14), -40, 200), 0.04, 2)
        body.small_bone((0.5 * side, 0.2), (0.125, 0.125), density=1.5)
        body.long_bone((0.53 * side, 0.23, 0.09), (0.72 * side, 0.39, 0.11), 0.075)
        body.long_bone((0.74 * side, 0.42, 0.12), (thigh * side, 2, 0.08), 0.075)
    body.small_bone((0, -0.2), (0.22, 0.2), density=0.8)
    _spine(body, -1.5, -0.3, 0.18)
    for _ in range(6):
        body.organ((body.vary(0.3), -0.5 + body.vary(0.25)), (0.12, 0.07), -0.16, body.vary(1))


ANATOMY: dict[str, Callable[[Body], None]] = {
    "chest": _chest,
    "elbow": _elbow,
    "foot": _foot,
    "hand": _hand,
    "knee": _knee,
    "pelvis": _pelvis,
}
