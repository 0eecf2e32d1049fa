"""The `[simulation]` section of the study file."""

from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from soc_pipeline.contracts.hypercube import BUILT_IN_SIMULATORS
from soc_pipeline.core.errors import InStudy, Problems, some
from soc_pipeline.core.places import at_place, listed_places
from soc_pipeline.core.settings import Section
from soc_pipeline.simulation.combinations import JOINER, TODAY, count_combinations
from soc_pipeline.simulation.practices import BUILT_IN, Practice
from soc_pipeline.simulation.today import Percent, Today
from soc_pipeline.soil_models import AMENDMENTS, SoilModelName
from soc_pipeline.sources.readers.settings import Label

DEPTH_CM = 30.0  # of the layer that is simulated, which is the IPCC's
MAX_SCENARIOS = 600  # the built-in practices and three more

CarbonRate = Annotated[float, Field(ge=0, le=30)]
HarvestChange = Annotated[float, Field(ge=-100, le=100)]


class PracticeTerms(Section):
    """Figures per hectare that the practice takes. Each number may be a table by region or country code.
    What is left out keeps a built-in practice's default, and is 0 for a practice of the study's own."""

    cost_eur_ha_yr: float | dict[Label, float] | None = None
    """Cost besides fertiliser, grain and straw, which `[prices]` values. Negative is a saving."""
    emissions_t_co2e_ha_yr: float | dict[Label, float] | None = None
    """Emissions besides those of fertiliser, straw and amendments, such as diesel's."""
    carbon_t_c_ha_yr: CarbonRate | dict[Label, CarbonRate] | None = None
    """Carbon that it adds to the soil. For `compost` and `manure`, this is the size of a dressing."""
    material: str | None = None
    """What that carbon is, such as `compost`, `manure`, `digestate` or `sludge`. By default it is
    `green_manure`, which grows on the field and so would have been stored nowhere else. Compost, and
    manure in any form, come out of the region's spare supply, which all practices share."""
    harvest_change_pct: HarvestChange | dict[Label, HarvestChange] | None = None
    """Change in the harvest, %."""
    n_change_kg_ha: float | dict[Label, float] | None = None
    """Change in mineral N, kg/ha a year."""
    land_pct: Percent | dict[Label, Percent] | None = None
    """Most of a unit's cropland that it may take, %. By default all; for `ley` 25, today's leys included."""

    @field_validator("material")
    @classmethod
    def _known(cls, material: str | None) -> str | None:
        if material is not None and material not in AMENDMENTS:
            raise ValueError(f"'{material}' is unknown; take the most similar of {some(AMENDMENTS, 20)}")
        return material


class Simulation(Section):
    """Runs the built-in soil models, in place of `[epic]`."""

    model: SoilModelName = "ensemble"
    """The mean of the three models, or RothC-26.3, AMGv2 or the IPCC's Tier 2 steady state alone."""
    practices: dict[Label, PracticeTerms] = Field(default_factory=dict)
    """By name: changes to a built-in practice (`ley`, `straw`, `cover_crop`, `reduced_tillage`,
    `no_tillage`, `compost`, `manure`), or a practice of the study's own."""
    leave_out: tuple[Label, ...] = ()
    """Built-in practices that are not simulated. Each roughly halves the number of scenarios."""
    today: Today = Today()
    """Today's practice, which is the baseline."""
    grid_km: float = Field(25.0, ge=1, le=500)
    """Side of the squares that are the units, if the study has neither `[simus]` nor `[soil_classes]`."""

    @model_validator(mode="after")
    def _practices_are_whole(self) -> Self:
        if unknown := [name for name in self.leave_out if name not in BUILT_IN]:
            raise ValueError(f"leave_out: '{unknown[0]}' is not one of {some(BUILT_IN)}")
        for name, terms in self.practices.items():
            if name in ("", TODAY) or JOINER.strip() in name:
                raise ValueError(
                    f"practices: '{name}' cannot name a practice; '+' and '{TODAY}' name scenarios"
                )
            if name not in BUILT_IN and None in (terms.carbon_t_c_ha_yr, terms.cost_eur_ha_yr):
                raise ValueError(
                    f"practices: '{name}' is not one of {some(BUILT_IN)}. Correct the name, or give a "
                    "practice of your own both carbon_t_c_ha_yr and cost_eur_ha_yr"
                )
        if not 1 < (count := count_combinations(self.practice_names)) <= MAX_SCENARIOS:
            raise ValueError(
                f"the practices make {count:,} scenarios, and a study may have 2 to {MAX_SCENARIOS}. Change "
                "leave_out"
            )
        return self

    @property
    def simulator(self) -> str:
        """What results call the source of the runs."""
        return BUILT_IN_SIMULATORS[self.model]

    @property
    def practice_names(self) -> list[str]:
        return [name for name in {**BUILT_IN, **self.practices} if name not in self.leave_out]

    def check_places(self, known: Collection[str]) -> None:
        """Refuse a table by place that names a region or country which is not among the `known`."""
        problems = Problems()
        sections = {"today": self.today} | {f"practices.{name}": own for name, own in self.practices.items()}
        for section, figures in sections.items():
            for key, setting in figures:
                if unknown := [place for place in listed_places(setting) if place not in known]:
                    problems.add(
                        InStudy(
                            f"simulation.{section}.{key}: no unit lies in a region or country "
                            f"{some(unknown)}. Use codes such as {some(sorted(known), 6)}."
                        )
                    )
        problems.refuse()

    def without_costs(self) -> Self:
        """The settings that bear on the soil, so that a new cost needs no new simulation.

        A practice of the study's own keeps a cost of 0 wherever it had one, since it has room only there.
        """
        practices = {}
        for name, terms in self.practices.items():
            kept = {key: value for key, value in terms if value is not None and key != "cost_eur_ha_yr"}
            if name not in BUILT_IN:
                cost = terms.cost_eur_ha_yr
                kept["cost_eur_ha_yr"] = dict.fromkeys(cost, 0.0) if isinstance(cost, dict) else 0.0
            if kept:
                practices[name] = PracticeTerms(**kept)
        return self.model_copy(update={"practices": practices})

    def practice_in(self, name: str, region: str, country: str) -> Practice:
        """The practice's figures in a region. One of the study's own has no room where it has no cost."""
        terms = self.practices.get(name, PracticeTerms())
        local = {key: at_place(setting, region, country) for key, setting in terms}
        stated = {key: value for key, value in local.items() if value is not None}
        if name in BUILT_IN:
            return replace(BUILT_IN[name].defaults, **stated)
        if not {"carbon_t_c_ha_yr", "cost_eur_ha_yr"} <= stated.keys():
            stated["land_pct"] = 0.0
        return Practice(name, **stated)
