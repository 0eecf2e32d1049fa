"""Where weather cells lie, and which cell a point falls in."""

import numpy as np
import pandas as pd
import scipy  # which loads its slow module `spatial` only when that is used
import shapely

from soc_pipeline.core.errors import InputError
from soc_pipeline.core.places import own_or_larger
from soc_pipeline.sources.projection import EQUAL_AREA, LON_LAT, project
from soc_pipeline.sources.weather.settings import Grid

SPACING_KM = {"cgms25": 25.0, "cgms50": 50.0}
SAME_PLACE_KM = 8.0  # allows for coordinates that were rounded to 0.1 degrees
_EARTH_RADIUS_KM = 6371.0
_CORNER_SIDES = 0.75  # the corner of a square is 0.71 sides from its centre
# Cell 1000 x row + column of the 25 km grid is centred on origin + side x (column, row) in EPSG:3035.
# The origin was fitted to the listed centres of all 22,823 cells, and is within 25 m of each.
ORIGIN_X_M, ORIGIN_Y_M, SIDE_M = 1_587_500, 554_194, 25_000
_WIDEST_REACH_KM = 50.0  # a few scattered cells have a wide spacing, but are not that large


def wrapped(lon: np.ndarray) -> np.ndarray:
    """Longitudes from -180 to 180. Global grids count from 0 to 360."""
    return np.where(lon > 180, lon - 360, lon)


def cgms25_centre(cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Longitude and latitude; infinite for a number that cannot be on the grid."""
    row, column = np.divmod(cell, 1000)
    return project(ORIGIN_X_M + SIDE_M * column, ORIGIN_Y_M + SIDE_M * row, EQUAL_AREA, LON_LAT)


def cgms25_cell(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """The number of the square that holds each point; -1 off the grid."""
    x, y = project(lon, lat, LON_LAT, EQUAL_AREA)
    column, row = np.floor((x - ORIGIN_X_M) / SIDE_M + 0.5), np.floor((y - ORIGIN_Y_M) / SIDE_M + 0.5)
    on_grid = (column >= 0) & (column < 1000) & (row >= 0) & (row < 1000)
    return np.where(on_grid, 1000 * row + column, -1).astype(np.int64)


def _on_sphere(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Positions in km. Over a few cells, straight lines between them are as long as arcs."""
    lon, lat = np.radians(np.asarray(lon, float)), np.radians(np.asarray(lat, float))
    with np.errstate(invalid="ignore"):
        return _EARTH_RADIUS_KM * np.column_stack(
            [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
        )


def km_apart(lon: np.ndarray, lat: np.ndarray, other_lon: np.ndarray, other_lat: np.ndarray) -> np.ndarray:
    """The distance within each pair of points."""
    return np.linalg.norm(_on_sphere(lon, lat) - _on_sphere(other_lon, other_lat), axis=1)


def _fits_cgms25(cells: pd.DataFrame) -> np.ndarray:
    return km_apart(cells.lon, cells.lat, *cgms25_centre(cells.weather_cell.to_numpy())) <= SAME_PLACE_KM


def place_cells(needed: pd.Series, listed: pd.DataFrame, grid: Grid | None) -> pd.DataFrame:
    """The rows of `weather_cells`.

    `needed` gives, by cell, a file with its weather. `listed` has every `weather_cell`, `lon` and `lat`
    that the user's files state, with the `file`.
    """
    listed = listed[listed.weather_cell.isin(needed.index)].sort_values(["weather_cell", "lon", "lat"])
    fits = _fits_cgms25(listed)
    if grid == "cgms25" and not fits.all():
        raise InputError(
            f"{_listing(listed[~fits])}, which is not where the 25 km grid has it. Correct `grid` in "
            '[weather]: "cgms50" for the old 50 km grid, or leave it out for any other.'
        )
    if grid == "cgms50" and fits.any() and fits.all():
        raise InputError(f'{_listing(listed)}, as on the 25 km grid. Set grid = "cgms25" in [weather].')
    first = listed.groupby("weather_cell")[["lon", "lat"]].transform("first")
    if not (same := km_apart(listed.lon, listed.lat, first.lon, first.lat) <= SAME_PLACE_KM).all():
        both = listed[listed.weather_cell == listed.weather_cell[~same].iloc[0]]
        raise InputError(
            f"{_listing(listed[~same])}, but {_listing(both)}. Use one grid: the numbers of the 25 km and "
            "50 km grids clash."
        )
    cells = (
        listed.drop_duplicates("weather_cell").set_index("weather_cell")[["lon", "lat"]].reindex(needed.index)
    )
    if grid == "cgms25":
        cells["lon"], cells["lat"] = cgms25_centre(needed.index.to_numpy())
    elif listed.empty:  # of use to SimUs that name their cell
        return cells.rename_axis("weather_cell").reset_index().assign(spacing_km=np.nan)
    if len(lost := needed[~np.isfinite(cells.lon)]):
        remedy = {
            "cgms25": "It is no cell of the 25 km grid: correct it, or `grid`",
            "cgms50": "Name a grid table that lists it as `cells`",
            None: 'Set grid = "cgms25" for the 25 km grid, or name a grid table that lists it as `cells`,',
        }[grid]
        raise InputError(
            f"{lost.iloc[0]}: nothing says where cell {lost.index[0]} lies. {remedy} in [weather]."
        )
    cells = cells.rename_axis("weather_cell").reset_index()
    if grid is None and _fits_cgms25(cells).all():
        grid = "cgms25"
    return cells.assign(spacing_km=SPACING_KM[grid] if grid else spacing_km(cells.lon, cells.lat))


def _listing(rows: pd.DataFrame) -> str:
    row = rows.iloc[0]
    return f"{row.file}: puts cell {row.weather_cell} at latitude {row.lat:g}, longitude {row.lon:g}"


def spacing_km(lon: np.ndarray, lat: np.ndarray) -> float:
    """The usual distance to the third neighbour: the longer side, where cells are not square."""
    if len(lon) < 2:
        return np.nan
    points = _on_sphere(lon, lat)
    sample = points[:: 1 + len(points) // 10_000]
    return float(np.median(scipy.spatial.KDTree(points).query(sample, k=[min(4, len(lon))])[0]))


def assign_cells(
    lon: np.ndarray, lat: np.ndarray, cells: pd.DataFrame, grid: Grid | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each point: a cell of `weather_cells`, the distance to its centre in km, and whether it is inside.

    On the 25 km grid that is the square that holds the point, if it has weather; else the nearest centre.
    """
    lon, lat = np.asarray(lon, float), np.asarray(lat, float)
    points, centres = _on_sphere(lon, lat), _on_sphere(cells.lon, cells.lat)
    is_cgms25 = grid == "cgms25" or (grid is None and _fits_cgms25(cells).all())
    at = (
        pd.Index(cells.weather_cell).get_indexer(cgms25_cell(lon, lat))
        if is_cgms25
        else np.full(len(lon), -1)
    )
    inside = at >= 0
    if not inside.all():
        at[~inside] = scipy.spatial.KDTree(centres).query(points[~inside])[1]
    distance_km = np.linalg.norm(points - centres[at], axis=1)
    if not is_cgms25:
        reach_km = np.minimum(_CORNER_SIDES * cells.spacing_km.to_numpy(float), _WIDEST_REACH_KM)
        inside = distance_km <= reach_km[at]
    return cells.weather_cell.to_numpy(np.int64)[at], distance_km, inside


def serving(
    land: np.ndarray,
    lon: np.ndarray,
    lat: np.ndarray,
    has_values: np.ndarray,
    side_km: float,
    max_distance_km: float,
) -> np.ndarray:
    """Which cells of a grid may give their weather to the land: points and polygons in the equal-area CRS.

    These are the cell nearest to a point of each shape, the nearest that has values, and all that lie
    within a cell's side of a polygon.
    """
    chosen, centres = np.zeros(len(lon), bool), _on_sphere(lon, lat)
    x, y = shapely.get_coordinates(shapely.point_on_surface(land)).T
    points = _on_sphere(*project(x, y, EQUAL_AREA, LON_LAT))
    for among in (np.arange(len(lon)), np.flatnonzero(has_values)):
        distance_km, nearest = scipy.spatial.KDTree(centres[among]).query(points)
        chosen[among[nearest[distance_km <= max(max_distance_km, side_km)]]] = True
    if len(polygons := land[shapely.area(land) > 0]):
        cells = shapely.STRtree(shapely.points(*project(lon, lat, LON_LAT, EQUAL_AREA)))
        chosen[cells.query(polygons, "dwithin", 1000 * side_km)[1]] = True
    return chosen


def cells_of_regions(regions: pd.Series, cells: pd.DataFrame) -> pd.Series:
    """Each region's cell where weather is by region: its own, else that of the nearest code above it."""
    numbers = dict(zip(cells["region"], cells["weather_cell"], strict=True))
    found = {region: numbers.get(own_or_larger(region, numbers)) for region in regions.dropna().unique()}
    return regions.map(found).astype(float)
