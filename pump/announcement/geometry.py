"""Whether a GeoJSON geometry touches a bounding box."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

_Point = tuple[float, float]
_Shape = list[list[_Point]]  # closed rings. A point is a ring that stays in one place
_Box = tuple[float, float, float, float]


def intersects(geometry: Any, bbox: Sequence[float]) -> bool:
    """`bbox` is west, south, east, north; with west above east it crosses the antimeridian.

    A geometry that is null or unreadable could be anywhere, so it counts as touching.
    """
    west, south, east, north = bbox
    if east < west:
        east += 360
    boxes = [(west + turn, south, east + turn, north) for turn in (-360, 0, 360)]
    try:
        shapes = list(_shapes(geometry))
    except (TypeError, ValueError, LookupError, OverflowError):
        return True
    return not shapes or any(_touches(shape, box) for shape in shapes for box in boxes)


def _shapes(geometry: Any) -> Iterator[_Shape]:
    kind, coordinates = geometry["type"], geometry["coordinates"]
    for part in coordinates if kind in ("MultiPoint", "MultiPolygon") else [coordinates]:
        rings = {"Point": [[part]], "Polygon": part}[str(kind).removeprefix("Multi")]
        shape = [[(float(x), float(y)) for x, y, *_ in [*ring, ring[0]]] for ring in rings]
        yield shape
        # An edge from 170 to -170 may mean either way round the globe. Taking both loses no file.
        if any(180 < abs(a[0] - b[0]) < 360 for ring in shape for a, b in pairwise(ring)):
            yield [[(x % 360, y) for x, y in ring] for ring in shape]


def _touches(shape: _Shape, box: _Box) -> bool:
    edges = [edge for ring in shape for edge in pairwise(ring)]
    return any(_crosses(a, b, box) for a, b in edges) or _encloses(edges, box[0], box[1])


def _crosses(a: _Point, b: _Point, box: _Box) -> bool:
    """Their extents overlap, and the box's corners are not all on one side of the edge."""
    (ax, ay), (bx, by), (west, south, east, north) = a, b, box
    if max(ax, bx) < west or min(ax, bx) > east or max(ay, by) < south or min(ay, by) > north:
        return False
    sides = [(bx - ax) * (y - ay) - (by - ay) * (x - ax) for x in (west, east) for y in (south, north)]
    return min(sides) <= 0 <= max(sides)


def _encloses(edges: list[tuple[_Point, _Point]], x: float, y: float) -> bool:
    """A ray from a point inside crosses an odd number of edges, holes included."""
    crossings = sum(
        (ay > y) != (by > y) and x < ax + (y - ay) * (bx - ax) / (by - ay) for (ax, ay), (bx, by) in edges
    )
    return crossings % 2 == 1
