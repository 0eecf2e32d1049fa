"""Where each place is drawn: an equal-area map, with insets for what lies overseas."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from pyproj import Proj

from soc_pipeline.core.errors import some

SIZE = 1000  # the longer side of the main map, in the whole numbers that the page stores
INSET, INSET_GAP = 110, 38
SPECK = 12  # a place that covers less than this is also marked by a dot, which hides its neighbours
MAX_SIMU_DOTS = 2000
DOT, MIN_APART = 14, 0.75  # SimUs are drawn if this share of their dots stays clear of the others
NEIGHBOUR_DEGREES = 3  # overseas land this close shares an inset


@dataclass(frozen=True)
class Place:
    name: str
    region: str  # its own code, or that of the region that it lies in
    x: int
    y: int
    dot: bool
    rings: list[list[int]]  # x, y, x, y, ...; holes turn the other way


@dataclass(frozen=True)
class Inset:
    name: str
    x: int
    y: int
    size: int = INSET


@dataclass(frozen=True)
class Atlas:
    width: int
    height: int
    regions: dict[str, Place]
    simus: dict[str, Place]  # by id; empty if their dots would hide each other
    insets: list[Inset]


def build_atlas(regions: pd.DataFrame, simus: pd.DataFrame, names: dict[str, str]) -> Atlas | None:
    """A region without a boundary is a dot among its SimUs. None if nothing has a position."""
    located = simus.dropna(subset=["lon", "lat", "region"])
    shapes = pd.Series(shapely.from_wkb(regions.wkb.dropna()), regions.region[regions.wkb.notna()])
    middles = located[~located.region.isin(shapes.index)].groupby("region")[["lon", "lat"]].median()
    dots = located.iloc[: len(located) if len(located) <= MAX_SIMU_DOTS else 0]
    whole = [*shapes, *shapely.points(middles.lon, middles.lat), *shapely.points(dots.lon, dots.lat)]
    codes = np.array([*shapes.index, *middles.index, *dots.region], object)
    parts, owner = shapely.get_parts(np.array(whole, object), return_index=True)
    parts, owner = parts[~shapely.is_empty(parts)], owner[~shapely.is_empty(parts)]
    if not len(parts):
        return None

    frames = _frames(parts)
    parts[frames == 0], width, height = _fitted(parts[frames == 0], SIZE)
    insets = []
    per_column = max(1, height // (INSET + INSET_GAP))
    for frame in range(1, frames.max() + 1):
        column, row = divmod(frame - 1, per_column)
        inset = Inset(
            some(sorted(set(codes[owner[frames == frame]])), 2),
            width + INSET_GAP + column * (INSET + INSET_GAP),
            row * (INSET + INSET_GAP),
        )
        drawn, *extent = _fitted(parts[frames == frame], INSET)
        corner = np.array([inset.x, inset.y]) + (INSET - np.array(extent)) / 2
        parts[frames == frame] = shapely.transform(drawn, corner.__add__)
        insets.append(inset)

    keys = [*shapes.index, *middles.index, *dots.simu_id.astype(str)]
    n_regions = len(keys) - len(dots)
    drawn_regions, drawn_simus = {}, {}
    for index, own in pd.Series(parts).groupby(owner):
        if index < n_regions:
            drawn_regions[keys[index]] = _place(names[keys[index]], codes[index], own.to_numpy())
        else:
            drawn_simus[keys[index]] = _place(
                f"SimU {keys[index]} in {codes[index]}", codes[index], own.to_numpy()
            )
    spots = {(place.x // DOT, place.y // DOT) for place in drawn_simus.values()}
    if len(spots) < MIN_APART * len(drawn_simus):
        drawn_simus = {}
    width = max([width, *(inset.x + INSET + INSET_GAP // 2 for inset in insets)])
    return Atlas(width, height, drawn_regions, drawn_simus, insets)


def _frames(parts: np.ndarray) -> np.ndarray:
    """0 for the main map, or else the number of the part's inset."""
    centres = shapely.centroid(parts)
    lon, lat = shapely.get_coordinates(centres).T
    # From Cyprus to the North Cape, with Iceland but without the Azores.
    europe = (lat > 34) & (lat < 72) & (lon < 45) & (lon > np.where(lat > 60, -25, -12))
    frames = np.zeros(len(parts), int)
    if europe.any() and not europe.all():
        far = shapely.envelope(parts[~europe])
        groups = shapely.get_parts(shapely.union_all(shapely.buffer(far, NEIGHBOUR_DEGREES, quad_segs=2)))
        part, group = shapely.STRtree(groups).query(centres[~europe], "within")
        frames[np.flatnonzero(~europe)[part]] = group + 1
    return frames


def _fitted(parts: np.ndarray, size: int) -> tuple[np.ndarray, int, int]:
    """The parts in Lambert's azimuthal equal-area projection about their middle, and their frame's sides."""
    west, south, east, north = shapely.total_bounds(parts)
    project = Proj(proj="laea", lon_0=(west + east) / 2, lat_0=(south + north) / 2, ellps="GRS80")
    metres = shapely.transform(parts, project, interleaved=False)
    low, high = shapely.total_bounds(metres).reshape(2, 2)
    scale = 0.92 * size / max(*(high - low), 1)
    sides = np.maximum((high - low) * scale + 0.08 * size, size / 3)
    drawn = shapely.transform(metres, lambda xy: (xy - (low + high) / 2) * scale + sides / 2)
    return drawn, math.ceil(sides[0]), math.ceil(sides[1])


def _place(name: str, region: str, parts: np.ndarray) -> Place:
    areas = shapely.area(parts)
    x, y = shapely.get_coordinates(shapely.point_on_surface(parts[areas.argmax()]))[0]
    visible = shapely.orient_polygons(shapely.simplify(parts[areas >= 1], 0.7))
    rings = [shapely.get_coordinates(ring).round().astype(int).ravel() for ring in shapely.get_rings(visible)]
    return Place(
        name, region, round(x), round(y), bool(areas.sum() < SPECK), [ring.tolist() for ring in rings]
    )
