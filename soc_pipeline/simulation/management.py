"""A region's scenarios as arrays: what enters the soil, and what leaves or reaches the field."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from soc_pipeline.simulation.farming import Farming
from soc_pipeline.simulation.practices import GROWN_IN_THE_FIELD
from soc_pipeline.simulation.settings import DEPTH_CM
from soc_pipeline.soil_models import (
    AMENDMENTS,
    COVER_CROP_MONTHS,
    CROPS,
    CarbonInput,
    FieldManagement,
    OrganicMatter,
    amendment_input,
    cover_crop_inputs,
    crop_inputs,
)

LEY, COVER_CROP = "grass", "mixture"  # as the soil models know them
CARBON_SHARE = 0.42  # of the dry matter whose N is known (IPCC 2019 Refinement, volume 4, chapter 5)


class ScenarioManagement:
    """Arrays are (scenarios,) or (crops, scenarios), per hectare of cropland and year. Today is first."""

    def __init__(self, scenarios: Sequence[Farming]) -> None:
        self._scenarios = scenarios
        self._stacked: dict[str, np.ndarray] = {}
        self.crops = scenarios[0].crops
        self.land_share = self.stacked("land_share").T
        self.harvest_t_dm_ha = self.land_share * self.stacked("yield_t_dm_ha").T
        self.baled_share = np.outer(self.crops.small_grain, np.minimum(self.stacked("baled_share"), 1))
        materials = sorted({material for farming in scenarios for material in farming.added_t_c_ha})
        self.added_t_c_ha = {
            material: np.array([farming.added_t_c_ha.get(material, 0.0) for farming in scenarios])
            for material in materials
        }

    def stacked(self, name: str) -> np.ndarray:
        """A field of `Farming`, with the scenarios on the first axis."""
        if name not in self._stacked:
            self._stacked[name] = np.array([getattr(farming, name) for farming in self._scenarios])
        return self._stacked[name]

    @cached_property
    def straw_removed_t_dm_ha(self) -> np.ndarray:
        per_t_of_harvest = [CROPS[name].baled_straw_t_dm_ha(1.0) for name in self.crops.names]
        return np.array(per_t_of_harvest)[:, None] * self.harvest_t_dm_ha * self.baled_share

    @cached_property
    def straw_retained_t_dm_ha(self) -> np.ndarray:
        per_t_of_harvest = [CROPS[name].straw_t_dm_ha(1.0) for name in self.crops.names]
        return np.array(per_t_of_harvest)[:, None] * self.harvest_t_dm_ha - self.straw_removed_t_dm_ha

    @property
    def amendments_t_c_ha(self) -> dict[str, np.ndarray]:
        """By material, the carbon that is brought from elsewhere."""
        return {name: t_c_ha for name, t_c_ha in self.added_t_c_ha.items() if name != GROWN_IN_THE_FIELD}

    @property
    def organic_n_kg_ha(self) -> dict[str, np.ndarray]:
        """By material, the N that comes with that carbon."""
        return {
            name: 1000 * AMENDMENTS[name].n_share / CARBON_SHARE * t_c_ha
            for name, t_c_ha in self.amendments_t_c_ha.items()
        }

    @property
    def n_applied_kg_ha(self) -> np.ndarray:
        """Mineral and organic N together."""
        return self.stacked("n_kg_ha") + sum(self.organic_n_kg_ha.values())

    @cached_property
    def carbon_inputs(self) -> list[CarbonInput]:
        inputs = [
            *crop_inputs(LEY, self.stacked("new_ley_t_dm_ha"), depth_cm=DEPTH_CM),
            *cover_crop_inputs(COVER_CROP, self.stacked("cover_crop_t_dm_ha"), DEPTH_CM),
            *(amendment_input(material, t_c_ha) for material, t_c_ha in self.added_t_c_ha.items()),
        ]
        for name, t_dm_ha, baled in zip(
            self.crops.names, self.harvest_t_dm_ha, self.baled_share, strict=True
        ):
            inputs += crop_inputs(name, t_dm_ha, baled, DEPTH_CM)
        merged: dict[tuple[OrganicMatter, int], np.ndarray] = {}  # the models' time grows with their number
        for each in inputs:
            key = each.matter, each.month
            merged[key] = merged.get(key, 0) + np.asarray(each.t_c_ha)
        return [CarbonInput(matter, t_c_ha, month) for (matter, month), t_c_ha in merged.items()]

    @cached_property
    def _cover(self) -> np.ndarray:
        """(scenarios, 12): the share of the land under growing plants."""
        of_crops = self.land_share.T @ np.array([CROPS[name].cover for name in self.crops.names])
        of_leys = np.outer(self.stacked("new_ley_share"), CROPS[LEY].cover)
        return np.minimum(
            of_crops + of_leys + np.outer(self.stacked("cover_crop_share"), COVER_CROP_MONTHS), 1
        )

    @cached_property
    def _tillage(self) -> tuple[np.ndarray, np.ndarray]:
        """The shares of all the land with reduced tillage and with none. Leys are not tilled."""
        eligible = self.crops.needs_no_plough @ self.land_share
        leys = self.crops.perennial @ self.land_share + self.stacked("new_ley_share")
        return eligible * self.stacked("reduced_till_share"), eligible * self.stacked("no_till_share") + leys

    def over_years(self, followed: np.ndarray) -> FieldManagement:
        """Each scenario in the years that `followed` flags, and today's practice in the others."""
        scenario = np.outer(np.arange(len(self._scenarios)), followed)  # in force, as (scenarios, years)
        reduced_till_share, no_till_share = self._tillage
        return FieldManagement(
            inputs=[
                CarbonInput(each.matter, np.asarray(each.t_c_ha)[scenario], each.month)
                for each in self.carbon_inputs
            ],
            cover=self._cover[scenario],
            reduced_till_share=reduced_till_share[scenario],
            no_till_share=no_till_share[scenario],
        )
