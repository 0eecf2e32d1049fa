"""How a region's arable land is farmed, on an average hectare in an average year of its rotations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from soc_pipeline.simulation.today import TodaysPractice
from soc_pipeline.soil_models import CROPS
from soc_pipeline.sources.crops.tables import FALLOW, OTHER, SMALL_GRAINS

BARE_SOIL = "bare soil"  # fallow, as the soil models know it
ROOTS_AND_VEGETABLES = ("potato", "sugar beet", "vegetables")  # they need a tilled seedbed
AUGUST, SEPTEMBER = 7, 8  # positions among the twelve months


@dataclass(frozen=True)
class CropKinds:
    """A region's crops, with a flag for each kind to which a crop belongs."""

    names: tuple[str, ...]
    perennial: np.ndarray
    annual: np.ndarray
    small_grain: np.ndarray  # its straw may be baled
    spring_sown: np.ndarray  # a cover crop may grow before it
    off_by_autumn: np.ndarray  # a cover crop may follow it
    needs_no_plough: np.ndarray

    @classmethod
    def of(cls, names: Sequence[str]) -> "CropKinds":
        cover = np.array([CROPS[name].cover for name in names], bool)
        months = cover.sum(axis=1)
        perennial, annual = months == 12, (months > 0) & (months < 12)
        return cls(
            names=tuple(names),
            perennial=perennial,
            annual=annual,
            small_grain=np.isin(names, SMALL_GRAINS),
            spring_sown=annual & [CROPS[name].spring_sown for name in names],
            off_by_autumn=annual & ~(cover[:, AUGUST] & cover[:, SEPTEMBER]),
            needs_no_plough=annual & ~np.isin(names, ROOTS_AND_VEGETABLES),
        )


@dataclass(frozen=True)
class Farming:
    """One scenario. Shares are fractions, and amounts are per hectare of all the arable land and per year."""

    today: TodaysPractice
    crops: CropKinds
    land_share: np.ndarray  # of each crop; with `new_ley_share`, they add up to 1
    yield_t_dm_ha: np.ndarray  # of each crop, on its own land
    baled_share: float  # of the small grains
    covered_share: float  # of the land under spring crops
    reduced_till_share: float  # of the land that needs no plough, like the next
    no_till_share: float
    n_kg_ha: float  # mineral
    added_t_c_ha: Mapping[str, float]  # by material, besides crops and cover crops
    spare_t_c_ha: Mapping[str, float]  # what is left of the supplies of compost and of manure
    new_ley_share: float = 0.0
    adopted_share: Mapping[str, float] = field(default_factory=dict)  # the land that each practice has taken
    emissions_t_co2e_ha: float = 0.0  # of the practices themselves

    def land(self, crops: np.ndarray) -> float:
        """The share of the arable land under the flagged crops."""
        return float(self.land_share @ crops)

    @property
    def new_ley_t_dm_ha(self) -> float:
        return self.new_ley_share * self.today.ley_t_dm_ha

    @property
    def cover_crop_t_dm_ha(self) -> float:
        return self.cover_crop_share * self.today.cover_crop_t_dm_ha

    @property
    def cover_crop_share(self) -> float:
        """Of all the arable land."""
        return self.covered_share * self.land(self.crops.spring_sown)


def farming_today(crop_areas: pd.DataFrame, today: TodaysPractice) -> Farming:
    """From a region's rows of `crop_areas`. The land that no crop explains is shared among the crops."""
    names, area_ha = crop_areas.crop.to_numpy(object), crop_areas.area_ha.to_numpy()
    listed, harvested = names != OTHER, (names != OTHER) & (names != FALLOW)
    area_ha = area_ha * np.where(harvested, 1 + area_ha[~listed].sum() / area_ha[harvested].sum(), 1)
    return Farming(
        today=today,
        crops=CropKinds.of([BARE_SOIL if name == FALLOW else name for name in names[listed]]),
        land_share=area_ha[listed] / area_ha[listed].sum(),
        yield_t_dm_ha=np.nan_to_num(crop_areas.yield_t_dm_ha.to_numpy(float)[listed]),
        **managed_as(today),
    )


def managed_as(today: TodaysPractice) -> dict:
    """The fields of `Farming` that follow from today's practice."""
    return {
        "baled_share": today.straw_baled_pct / 100,
        "covered_share": today.cover_crop_pct / 100,
        "reduced_till_share": today.reduced_tillage_pct / 100,
        "no_till_share": today.no_tillage_pct / 100,
        "n_kg_ha": today.n_kg_ha,
        "added_t_c_ha": {"manure": today.manure_t_c_ha},
        "spare_t_c_ha": {"compost": today.spare_compost_t_c_ha, "manure": today.spare_manure_t_c_ha},
    }
