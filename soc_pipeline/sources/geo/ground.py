"""The ground that the SimUs cover: kept as the table `simu_parts`, and searched for points."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy
import shapely

from soc_pipeline.sources.geo.footprint import Footprint
from soc_pipeline.sources.geo.tables import BOX
from soc_pipeline.sources.projection import EQUAL_AREA, LON_LAT, M2_PER_HA, project

_REACH = 2  # a SimU that is a point holds a circle of this many times its area; a judgement


@dataclass(frozen=True)
class Ground:
    simu_ids: np.ndarray  # ascending, one for each zone of the footprint
    footprint: Footprint
    are_points: bool = False  # the footprint marks places, not extents
    have_stock: bool = False  # the SimUs' own file gives their starting stock

    def to_table(self) -> pa.Table:
        """The table `simu_parts`."""
        shapes, count = self.footprint.shapes, len(self.footprint.zone)
        outlines = (
            {"wkb": shapely.to_wkb(shapes)} if shapes.ndim == 1 else dict(zip(BOX, shapes.T, strict=True))
        )
        return pa.table(
            {
                "part": np.arange(count),
                "simu_id": self.simu_ids[self.footprint.zone],
                **outlines,
                "crs": pa.chunked_array([[self.footprint.crs], pa.nulls(count - 1, pa.string())]),
                "is_point": np.full(count, self.are_points),
                "has_stock": np.full(count, self.have_stock),
            }
        )

    @classmethod
    def from_table(cls, parts: pa.Table) -> Self:
        zone, simu_ids = pd.factorize(parts["simu_id"].to_numpy(), sort=True)
        (first,) = parts.slice(0, 1).to_pylist()
        if "wkb" in first:
            footprint = Footprint.of_parts(zone, shapely.from_wkb(parts["wkb"].to_numpy()))
        else:
            footprint = Footprint.of_boxes(zone, np.column_stack([parts[edge] for edge in BOX]), first["crs"])
        return cls(simu_ids, footprint, first["is_point"], first["has_stock"])

    def locate(self, lon: np.ndarray, lat: np.ndarray, area_ha: pd.Series) -> pd.arrays.IntegerArray:
        """The SimU that holds each point, or NA. `area_ha`, by SimU, sizes the SimUs that are points."""
        xy = np.column_stack(project(np.asarray(lon, float), np.asarray(lat, float), LON_LAT, EQUAL_AREA))
        known = np.flatnonzero(np.isfinite(xy).all(axis=1))
        if self.are_points:
            distance_m, zone = scipy.spatial.KDTree(self.footprint.xy).query(xy[known])
            reach_m2 = _REACH * area_ha.reindex(self.simu_ids).to_numpy()[zone] * M2_PER_HA
            point = np.flatnonzero(np.pi * distance_m**2 <= reach_m2)
            zone = zone[point]
        else:
            point, zone = self.footprint.zones_at(shapely.points(xy[known]))
        ids = pd.Series(self.simu_ids[zone], dtype="Int64").groupby(known[point]).min()
        return ids.reindex(range(len(xy))).array
