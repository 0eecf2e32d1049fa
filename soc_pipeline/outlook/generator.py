"""The rows that the scenario generator returns: seeded paths of soil carbon, with their probabilities."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from soc_pipeline.contracts.responses import CarbonPaths
from soc_pipeline.contracts.simus import has_systems, users_ids
from soc_pipeline.core.unit_ids import UNIT_ID
from soc_pipeline.outlook.chance import Chance
from soc_pipeline.outlook.process import PathSampler
from soc_pipeline.outlook.tables import climate_label


@dataclass(frozen=True)
class SimulatedPaths:
    """Nothing is simulated until it is asked for. Draw d is one possible world, the same in every frame."""

    simus: pd.DataFrame  # the chosen rows of `simus`, as steps read them
    paths_of: Callable[[str, np.ndarray], CarbonPaths]  # given a region and some of its SimUs
    response: str
    years: range
    chance: Chance

    def frames(self, rows: int = 1_000_000) -> Iterator[pd.DataFrame]:
        """A row per SimU, draw and year, in frames of at most `rows` rows or else one SimU."""
        step = max(rows // (self.chance.draws * len(self.years)), 1)
        for sampler, simus in self._regions():
            common, keys = self._common_columns(sampler), pd.DataFrame({"simu_id": users_ids(simus)})
            if has_systems(simus):
                keys = keys.assign(**{UNIT_ID: simus.simu_id}, system=simus.system.astype("category"))
            outside = self._asked_years(sampler.paths.find_extrapolated()).T
            for start in range(0, len(simus), step):
                positions = np.arange(start, min(start + step, len(simus)))
                values = np.stack([self._asked_years(sampler.simu(i)).T for i in positions.tolist()])
                frame = common.take(np.tile(common.index, len(positions))).reset_index(drop=True)
                for place, name in enumerate(keys):
                    frame.insert(place, name, keys[name].array[positions].repeat(len(common)))
                frame[f"{self.response}_t_c_ha"] = values.ravel()
                frame["extrapolated"] = np.broadcast_to(outside[positions, None], values.shape).ravel()
                yield frame

    def totals(self) -> Iterator[pd.DataFrame]:
        """For each region, a row per draw and year with the total over its chosen SimUs' cropland."""
        for sampler, simus in self._regions():
            area_ha = simus.cropland_ha.to_numpy()
            outside = self._asked_years(sampler.paths.find_extrapolated()).any(1)
            yield self._common_columns(sampler).assign(
                cropland_ha=area_ha.sum(),
                **{f"{self.response}_t_c": self._asked_years(sampler.total(area_ha)).T.ravel()},
                extrapolated=np.tile(outside, self.chance.draws),
            )

    def _regions(self) -> Iterator[tuple[PathSampler, pd.DataFrame]]:
        """Each region's sampler and its SimUs."""
        for region, simus in self.simus.groupby("region"):
            paths = self.paths_of(str(region), simus.simu_id.to_numpy())
            yield PathSampler(paths, self.chance), simus

    def _asked_years(self, by_year: np.ndarray) -> np.ndarray:
        return by_year[-len(self.years) :]

    def _common_columns(self, sampler: PathSampler) -> pd.DataFrame:
        """A row per draw and year, with the columns that a region's SimUs share."""
        paths, draws = sampler.paths, self.chance.draws
        weather_year = np.repeat(np.array(paths.years)[:, None], draws, 1)
        if sampler.resampled_years:
            weather_year[-len(sampler.resampled_years) :] = paths.weather_years[sampler.source_years]
        year = np.tile(self.years, draws)
        resampled = (year >= paths.random_weather_from).astype(np.int8)
        return pd.DataFrame(
            {
                "region": pd.Categorical([paths.region], self.simus.region.unique()).repeat(len(year)),
                "draw": np.repeat(np.arange(draws), len(self.years)),
                "probability": 1 / draws,
                "year": year,
                "weather_year": self._asked_years(weather_year).T.ravel(),
                "climate": pd.Categorical(climate_label(paths.climate, np.array([False, True])))[resampled],
            }
        )
