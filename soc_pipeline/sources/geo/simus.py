"""SimUs as users have them: polygons, single points, grids of points, or a raster of ids."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import scipy
import shapely

from soc_pipeline.contracts.simus import AREA, BASELINE, COUNTRY, CROPLAND, LAT, LON, SIMUS, SOIL
from soc_pipeline.core.errors import InputError, some
from soc_pipeline.core.schema import FLOAT, REGION, SIMU_ID, TEXT, WEATHER_CELL, Column
from soc_pipeline.sources.geo.files import RASTER_SUFFIXES
from soc_pipeline.sources.geo.footprint import Footprint, dissolve
from soc_pipeline.sources.geo.ground import Ground
from soc_pipeline.sources.geo.idraster import read_id_runs
from soc_pipeline.sources.geo.settings import Simus
from soc_pipeline.sources.geo.soil import STOCK, missing_code
from soc_pipeline.sources.geo.vector import is_table, read_features
from soc_pipeline.sources.geo.weighting import weighted_means
from soc_pipeline.sources.projection import (
    EQUAL_AREA,
    LON_LAT,
    M2_PER_HA,
    check_on_earth,
    is_geographic,
    project,
    resolve_crs,
)
from soc_pipeline.sources.readers.table import read_table

MAX_SIMUS = 5_000_000
AREA_TOLERANCE = 0.02  # for areas that another program measured
_ALIASES = {
    **{name: (name[:10],) for name in SIMUS.names},  # as a shapefile cuts them
    "simu_id": ("SimUID",),
    "lon": ("longitude", "long"),
    "lat": ("latitude",),
}
_COORDINATES = [
    replace(axis, optional=True) for axis in (LON, LAT, Column("x", FLOAT, ""), Column("y", FLOAT, ""))
]
_AXES = [axis.name for axis in _COORDINATES]
_SPACING_SAMPLE = 20_000  # points from which a grid's spacing is judged
_POINT_M = 1.0  # a single point samples rasters and regions as a square of this side


@dataclass(frozen=True)
class SimuLayer:
    label: str  # names the files in a message
    table: pd.DataFrame  # a row per zone of the footprint, by simu_id; `area_ha` is true
    footprint: Footprint | None  # None for a table without coordinates
    are_points: bool = False  # the footprint marks places, not extents
    warnings: tuple[tuple[str, np.ndarray], ...] = ()  # each with its SimUs
    headers: dict[str, str] = field(default_factory=dict)  # the files' names for our columns

    def ground(self) -> Ground | None:
        """Where the SimUs lie, or None if their file does not say."""
        if self.footprint is None:
            return None
        return Ground(self.table.simu_id.to_numpy(), self.footprint, self.are_points, STOCK in self.table)


def read_simus(files: Sequence[Path], settings: Simus, attribute_files: Sequence[Path] = ()) -> SimuLayer:
    """The SimUs in the files of `simus.path`, with the columns in those of `simus.attributes`."""
    label = some(files, 2)
    optional = (REGION, COUNTRY, AREA, CROPLAND, WEATHER_CELL, BASELINE, *SOIL)
    attributes = [
        *(replace(column, optional=True) for column in optional),
        *(Column(name, FLOAT, "") for name in settings.numbers if name not in SIMUS.names),
        *(Column(name, TEXT, "") for name in settings.labels),
    ]
    headers: dict[str, str] = {}
    # `simus.columns` serves both files, and each takes only the entries of its own columns.
    beside = [] if settings.attributes else attributes
    elsewhere = {column.name for column in attributes if settings.attributes}
    kinds = {_kind(file) for file in files}
    if len(kinds) > 1:
        raise InputError(f"{label}: simus.path mixes {' and '.join(sorted(kinds))} files. Name one kind.")
    if kinds == {"raster"}:
        layer = _of_id_raster(label, files, settings)
    else:
        read = _read_table if kinds == {"table"} else _read_vectors
        rows, places = read(files, settings.only(set(settings.columns) - elsewhere), beside, headers)
        if places is not None and places.ndim == 1:
            layer = _of_polygons(label, rows, places)
        elif places is not None and settings.cell_size_m:
            layer = _of_cells(label, rows, places, settings.cell_size_m)
        else:
            layer = _of_points(label, rows, places)
    layer = replace(layer, headers=headers)
    if settings.attributes:
        layer = _with_attributes(layer, attribute_files, settings, attributes)
    return _with_areas(layer)


def _kind(file: Path) -> str:
    if file.suffix.lower() in RASTER_SUFFIXES:
        return "raster"
    return "table" if is_table(file) else "vector"


def _read(
    data: Sequence[Path] | pd.DataFrame,
    settings: Simus,
    columns: Sequence[Column],
    headers: dict[str, str],
    label: str = "",
) -> pd.DataFrame:
    """The id and these columns."""
    filled = ("simu_id", *(column.name for column in columns if column.name in _AXES))
    table = read_table(
        data,
        (SIMU_ID, *columns),
        settings,
        section="simus",
        filled=filled,
        aliases=_ALIASES,
        label=label,
        headers=headers,
    )
    rows = table.to_pandas()
    for name in settings.numbers:
        if name in rows and (code := missing_code(rows[name].to_numpy())):
            raise InputError(
                f"{label or data[0]}: column '{name}' holds {code:g}, which looks like a code for a missing "
                "value. List it in simus.missing."
            )
    return rows


def _read_table(
    files: Sequence[Path], settings: Simus, columns: list[Column], headers: dict[str, str]
) -> tuple[pd.DataFrame, np.ndarray | None]:
    crs = resolve_crs(files[0], "simus", settings.crs, LON_LAT)
    rows = _read(files, settings, [*columns, *_COORDINATES], headers)
    axes = ["lon", "lat"] if is_geographic(crs) and ("lon" in rows or "lat" in rows) else ["x", "y"]
    if not set(axes) <= set(rows):
        if settings.crs or settings.cell_size_m or "lon" in rows or "lat" in rows:
            raise InputError(f"{files[0]}: needs both {' and '.join(axes)}. Name them in simus.columns.")
        return rows, None
    x, y = rows[axes].to_numpy().T
    check_on_earth(files[0], "simus", x, y, crs)
    places = np.column_stack(project(x, y, crs, EQUAL_AREA))
    return rows.drop(columns=_AXES, errors="ignore"), places


def _read_vectors(
    files: Sequence[Path], settings: Simus, columns: list[Column], headers: dict[str, str]
) -> tuple[pd.DataFrame, np.ndarray]:
    rows, places = [], []
    for file in files:
        for features in read_features(file, settings, "simus"):
            rows.append(_read(features.attributes, settings, columns, headers, features.label))
            places.append(features.points() if features.are_points else features.polygons())
            if places[-1].ndim != places[0].ndim:
                raise InputError(f"{file}: the SimUs mix points and polygons. Use one kind.")
    return pd.concat(rows, ignore_index=True), np.concatenate(places)


def _zones(label: str, simu_ids: pd.Series | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids, and each row's place among them."""
    zone, ids = pd.factorize(np.asarray(simu_ids), sort=True)
    if len(ids) > MAX_SIMUS:
        raise InputError(f"{label}: has {len(ids):,} SimUs; the limit is {MAX_SIMUS:,}. Split the study.")
    return ids, zone


def _of_id_raster(label: str, files: Sequence[Path], settings: Simus) -> SimuLayer:
    if not settings.attributes and (settings.labels or settings.numbers):
        raise InputError(f"{label}: a raster has no columns. Give them as a table in simus.attributes.")
    run_ids, boxes, crs = read_id_runs(files, settings)
    ids, zone = _zones(label, run_ids)
    return SimuLayer(label, pd.DataFrame({"simu_id": ids}), Footprint.of_boxes(zone, boxes, crs))


def _of_polygons(label: str, rows: pd.DataFrame, polygons: np.ndarray) -> SimuLayer:
    if rows.simu_id.duplicated().any():
        wkb = shapely.to_wkb(polygons)
        once = ~rows.assign(wkb=wkb).duplicated().to_numpy()
        rows, polygons = rows[once], polygons[once]
        repeated = pd.DataFrame({"id": rows.simu_id, "wkb": wkb[once]}).duplicated()
        if repeated.any():
            raise InputError(
                f"{label}: SimU {rows.simu_id[repeated].iloc[0]} has one polygon in several rows that "
                f"differ, as soil layers or years would. Keep one row for each polygon."
            )
    _, zone = _zones(label, rows.simu_id)
    footprint = Footprint.of_polygons(dissolve(polygons, zone))
    layer = _merged(label, rows, shapely.area(polygons) / M2_PER_HA, footprint)
    shared = rows.simu_id[rows.simu_id.duplicated()].unique()
    return replace(layer, warnings=(*layer.warnings, ("several polygon rows, joined into one", shared)))


def _of_cells(label: str, rows: pd.DataFrame, xy: np.ndarray, side_m: float) -> SimuLayer:
    """SimUs made of square cells around these points."""
    # Each point as one complex number, to a hundredth of a cell, so that repeats are quick to find.
    place = pd.Series((xy * (100 / side_m)).round() @ [1, 1j])
    if place.duplicated().any():
        once = ~rows.assign(place=place).duplicated().to_numpy()
        rows, xy, place = rows[once], xy[once], place[once]
    if (twice := place.duplicated(keep=False)).any():
        clash = rows.simu_id[(place == place[twice].iloc[0]).to_numpy()]
        raise InputError(
            f"{label}: one point has several rows, of the SimUs {some(clash.tolist())}. Keep one."
        )
    sample = xy[np.argsort(np.abs(xy - xy[len(xy) // 2]).max(axis=1))[:_SPACING_SAMPLE]]
    spacing_m = np.quantile(scipy.spatial.KDTree(sample).query(sample, k=2)[0][:, 1], 0.1, method="lower")
    # A few points may be scattered cells; many that are all far apart belong to a coarser grid.
    if spacing_m < 0.9 * side_m or (len(xy) > 100 and spacing_m > 1.1 * side_m):
        raise InputError(
            f"{label}: neighbouring points are {spacing_m:.0f} m apart, but simus.cell_size_m is "
            f"{side_m:g}. Set it to the spacing of the grid."
        )
    _, zone = _zones(label, rows.simu_id)
    footprint = _squares(zone, xy, side_m)
    return _merged(label, rows, footprint.area_ha, footprint)


def _of_points(label: str, rows: pd.DataFrame, xy: np.ndarray | None) -> SimuLayer:
    if (again := rows.simu_id[rows.simu_id.duplicated()]).size:
        raise InputError(
            f"{label}: simu_id {again.iloc[0]} has several rows. Keep one row per SimU; or, if each point "
            "is a cell of a grid, set simus.cell_size_m (1000 for IIASA's points)."
        )
    _, zone = _zones(label, rows.simu_id)
    order = np.argsort(zone)
    footprint = None if xy is None else _squares(zone[order], xy[order], _POINT_M)
    return SimuLayer(label, rows.iloc[order].reset_index(drop=True), footprint, are_points=True)


def _squares(zone: np.ndarray, xy: np.ndarray, side_m: float) -> Footprint:
    return Footprint.of_boxes(zone, np.hstack([xy - side_m / 2, xy + side_m / 2]), EQUAL_AREA)


def _merged(label: str, rows: pd.DataFrame, row_ha: np.ndarray, footprint: Footprint) -> SimuLayer:
    """One row per SimU: areas are summed, numbers averaged by area, and the label with most area wins."""
    if rows.simu_id.is_unique:
        return SimuLayer(label, rows.sort_values("simu_id", ignore_index=True), footprint)
    if "cropland_ha" in rows:
        _check_cropland(label, rows, row_ha)
    weight_ha = pd.Series(row_ha, rows.index, name="weight_ha")
    table = pd.DataFrame(index=pd.Index(np.unique(rows.simu_id), name="simu_id"))
    warnings = []
    for name, values in rows.drop(columns="simu_id").items():
        if name in ("area_ha", "cropland_ha"):
            table[name] = values.groupby(rows.simu_id).sum(skipna=False)
        elif pd.api.types.is_float_dtype(values) and name != "weather_cell":
            table[name] = weighted_means(values, weight_ha, rows.simu_id).round(10)
        else:
            shares = weight_ha.groupby([rows.simu_id, values]).sum().round(4)
            ranked = shares.sort_values(ascending=False, kind="stable").index.to_frame(index=False)
            table[name] = ranked.drop_duplicates("simu_id").set_index("simu_id")[name]
            if (mixed := ranked.simu_id[ranked.simu_id.duplicated()].unique()).size:
                message = f"rows that differ in {name}; each got the value that covers most of it"
                warnings.append((message, mixed))
    return SimuLayer(label, table.reset_index(), footprint, warnings=tuple(warnings))


def _with_attributes(
    layer: SimuLayer, files: Sequence[Path], settings: Simus, columns: list[Column]
) -> SimuLayer:
    rows = _read(files, settings.only(set(settings.columns) - set(_AXES)), columns, layer.headers)
    if (again := rows.simu_id[rows.simu_id.duplicated()]).size:
        raise InputError(f"{files[0]}: simu_id {again.iloc[0]} has several rows. Keep one row per SimU.")
    ids = layer.table.simu_id
    if not ids.isin(rows.simu_id).any():
        raise InputError(f"{files[0]}: shares no simu_id with {layer.label}. Check simus.columns.")
    unmatched = (
        (f"no row in {files[0].name}", np.setdiff1d(ids, rows.simu_id)),
        (f"a row in {files[0].name} but no place, so no row in `simus`", np.setdiff1d(rows.simu_id, ids)),
    )
    table = layer.table.merge(rows, on="simu_id", how="left")
    return replace(layer, table=table, warnings=(*layer.warnings, *unmatched))


def _with_areas(layer: SimuLayer) -> SimuLayer:
    table, warnings = layer.table, layer.warnings
    if layer.are_points or layer.footprint is None:
        if "area_ha" not in table and "cropland_ha" not in table:
            raise InputError(
                f"{layer.label}: has no column 'area_ha'. Add it, or name it in simus.columns; or, if each "
                "point is a cell of a grid, set simus.cell_size_m."
            )
        area_ha = table["area_ha" if "area_ha" in table else "cropland_ha"].to_numpy()
        if np.isnan(area_ha).any():
            first = table.simu_id[np.isnan(area_ha)].iloc[0]
            raise InputError(f"{layer.label}: area_ha is empty for SimU {first}. Fill it in.")
    else:
        area_ha = layer.footprint.total(layer.footprint.area_ha).round(8)
        if "area_ha" in table:
            differs = np.abs(table.area_ha / area_ha - 1) > AREA_TOLERANCE
            message = (
                "an area_ha that is not their true area, which was used instead (if the column is "
                "cropland, map cropland_ha to it)"
            )
            warnings = (*warnings, (message, table.simu_id[differs].to_numpy()))
    if "cropland_ha" in table:
        _check_cropland(layer.label, table, area_ha)
    return replace(layer, table=table.assign(area_ha=area_ha), warnings=warnings)


def _check_cropland(label: str, rows: pd.DataFrame, area_ha: np.ndarray) -> None:
    excess = np.flatnonzero(rows.cropland_ha > area_ha * (1 + AREA_TOLERANCE))
    if len(excess):
        first = excess[0]
        raise InputError(
            f"{label}: cropland_ha is {rows.cropland_ha.iloc[first]:g} in a row of SimU "
            f"{rows.simu_id.iloc[first]} that covers only {area_ha[first]:g} ha. State its unit in "
            "simus.columns; or, if it is the total of a SimU with several rows, give it in simus.attributes."
        )
