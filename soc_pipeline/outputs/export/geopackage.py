"""One GeoPackage: where the units lie, and every sheet as an attribute table."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from soc_pipeline.contracts.simus import REGIONS
from soc_pipeline.lake.query import Lake
from soc_pipeline.outputs.export.sheets import Contents, as_stream


def write_geopackage(contents: Contents, lake: Lake, folder: Path) -> None:
    path, notes = folder / "soc.gpkg", " ".join(contents.about)

    def add(layer: str, rows: pa.Table | pa.RecordBatchReader, description: str, shape: str = "") -> None:
        geometry = {"geometry_name": "wkb", "geometry_type": shape, "crs": "EPSG:4326"} if shape else {}
        options = {"DESCRIPTION": f"{description}. {notes}"}
        try:
            pyogrio.write_arrow(rows, path, layer, "GPKG", layer_options=options, **geometry)
        except (DataLayerError, DataSourceError) as error:
            raise OSError(f"{path.name}: {error}") from None

    add("unit_points", _points(contents.members), "A point in each SimU of each unit", "MultiPoint")
    if REGIONS.name in lake.tables:
        add("regions", _regions(lake.arrow(REGIONS.name)), "Boundaries of the regions", "MultiPolygon")
    # The first three are ready at once, and are written while the workers are busy with the others.
    for sheet in (
        contents.units,
        contents.coefficients,
        contents.covariates,
        contents.responses,
        contents.sites,
    ):
        with as_stream(sheet.pieces()) as rows:
            add(sheet.name, rows, sheet.description)
    add("about", pa.table({"note": contents.about}), "What to know before using these tables")


def _regions(rows: pa.Table) -> pa.Table:
    """With every boundary as a multipolygon, since a layer has one type of geometry."""
    parts, owner = shapely.get_parts(shapely.from_wkb(rows["wkb"].to_pylist()), return_index=True)
    parts, within = shapely.get_parts(parts, return_index=True)  # a repaired boundary may be a collection
    is_polygon = shapely.get_type_id(parts) == shapely.GeometryType.POLYGON
    shapes = shapely.empty(len(rows))
    if is_polygon.any():
        shapely.multipolygons(parts[is_polygon], indices=owner[within][is_polygon], out=shapes)
    return rows.drop_columns("wkb").append_column("wkb", pa.array(shapely.to_wkb(shapes), pa.binary()))


def _points(members: pd.DataFrame) -> pa.Table:
    areas = members.groupby("unit").area_ha.sum()
    placed = (
        members.dropna(subset=["lon", "lat"])
        .drop_duplicates(["unit", "lon", "lat"])
        .sort_values(["unit", "simu_id"])
    )
    shapes = shapely.empty(len(areas))
    if len(placed):
        shapely.multipoints(
            placed[["lon", "lat"]].to_numpy(), indices=areas.index.get_indexer(placed.unit), out=shapes
        )
    wkb = pa.array(shapely.to_wkb(shapes), pa.binary())
    return pa.table({"unit": areas.index.tolist(), "area_ha": areas.to_numpy(), "wkb": wkb})
