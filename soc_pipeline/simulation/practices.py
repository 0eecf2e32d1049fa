"""The built-in practices. To add one, write the function that adopts it and list it in BUILT_IN.

A practice takes only the room that a region gives it, and its figures are per hectare of the land that it
takes. The account prices fertiliser, grain and straw and charges their emissions, so a practice's own cost
and emissions leave those out. Costs are single quotations, mostly French, and none is a European average.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from soc_pipeline.simulation.farming import Farming

GROWN_IN_THE_FIELD = "green_manure"  # the material of plant carbon that was brought from nowhere else
LEAST_COVER_CROP_T_DM_HA = 0.8  # a judgement: where the autumn allows less, none is sown
REDUCED_AS_SHARE_OF_NO_TILL = 0.5  # a judgement: of the saving, and of the loss of yield
# The spare supply from which each material comes. Any other is limited by its practice's `land_pct` alone.
SUPPLY_OF_MATERIAL = {
    "compost": "compost",
    **dict.fromkeys(("manure", "slurry", "pig_slurry", "manure_compost", "digestate"), "manure"),
}


@dataclass(frozen=True)
class Practice:
    """A practice in one region. `simulation.settings.PracticeTerms` describes the figures."""

    name: str
    cost_eur_ha_yr: float = 0.0
    emissions_t_co2e_ha_yr: float = 0.0
    harvest_change_pct: float = 0.0
    n_change_kg_ha: float = 0.0
    carbon_t_c_ha_yr: float = 0.0
    material: str = GROWN_IN_THE_FIELD
    land_pct: float = 100.0


class Adoption(NamedTuple):
    farming: Farming
    land_share: float  # of the arable land, what the practice takes
    crops: np.ndarray  # flags those whose harvest it changes


def _taken(room_share: float, practice: Practice) -> tuple[float, float]:
    """The share of the arable land that the practice takes, and that as a part of its room."""
    land_share = min(max(room_share, 0), practice.land_pct / 100)
    return land_share, land_share / room_share if land_share else 0.0


def sow_leys(farming: Farming, practice: Practice) -> Adoption:
    """Grass displaces every annual crop alike, until leys have `land_pct` of the land. It takes no N."""
    crops = farming.crops
    annual_share = farming.land(crops.annual)
    land_share = min(max(practice.land_pct / 100 - farming.land(crops.perennial), 0), annual_share)
    kept = 1 - land_share / annual_share if land_share else 1.0
    changed = replace(
        farming,
        land_share=np.where(crops.annual, kept, 1) * farming.land_share,
        new_ley_share=land_share,
        n_kg_ha=(1 - land_share) * farming.n_kg_ha,
    )
    return Adoption(changed, land_share, crops.annual)


def leave_straw(farming: Farming, practice: Practice) -> Adoption:
    land_share, part = _taken(farming.baled_share * farming.land(farming.crops.small_grain), practice)
    changed = replace(farming, baled_share=(1 - part) * farming.baled_share)
    return Adoption(changed, land_share, farming.crops.small_grain)


def sow_cover_crops(farming: Farming, practice: Practice) -> Adoption:
    """Between a crop that is off by autumn and one that is sown in spring. Crops follow in random order."""
    crops, free_share = farming.crops, 0.0
    if farming.today.cover_crop_t_dm_ha >= LEAST_COVER_CROP_T_DM_HA and farming.land(crops.annual):
        free_share = farming.land(crops.off_by_autumn) / farming.land(crops.annual) - farming.covered_share
    land_share, part = _taken(free_share * farming.land(crops.spring_sown), practice)
    changed = replace(farming, covered_share=farming.covered_share + part * free_share)
    return Adoption(changed, land_share, crops.spring_sown)


def reduce_tillage(farming: Farming, practice: Practice) -> Adoption:
    ploughed = 1 - farming.reduced_till_share - farming.no_till_share
    land_share, part = _taken(ploughed * farming.land(farming.crops.needs_no_plough), practice)
    changed = replace(farming, reduced_till_share=farming.reduced_till_share + part * ploughed)
    return Adoption(changed, land_share, farming.crops.needs_no_plough)


def stop_tillage(farming: Farming, practice: Practice) -> Adoption:
    """Land whose tillage is already reduced has half the way to go, and counts as half."""
    tilled, reduced = 1 - farming.no_till_share, farming.reduced_till_share
    room_share = (tilled - REDUCED_AS_SHARE_OF_NO_TILL * reduced) * farming.land(
        farming.crops.needs_no_plough
    )
    land_share, part = _taken(room_share, practice)
    changed = replace(
        farming, reduced_till_share=(1 - part) * reduced, no_till_share=farming.no_till_share + part * tilled
    )
    return Adoption(changed, land_share, farming.crops.needs_no_plough)


def adopt_anywhere(farming: Farming, practice: Practice) -> Adoption:
    """For a practice that its figures describe fully, as an amendment or a study's own is."""
    return Adoption(farming, practice.land_pct / 100, np.ones(len(farming.land_share), bool))


class BuiltIn(NamedTuple):
    defaults: Practice
    adopt: Callable[[Farming, Practice], Adoption]
    group: str = ""  # a scenario has at most one practice of a group


TILLAGE, AMENDMENT = "tillage", "amendment"
# In the order in which they are adopted: a ley comes first, as it takes room from the others.
_BUILT_IN = (
    # Two years in eight. Its cost is the harvest that it displaces. A judgement: its fodder and the field
    # work that it spares pay for sowing and cutting it.
    BuiltIn(Practice("ley", land_pct=25), sow_leys),
    # Straw that stays saves 26 EUR/ha of fertiliser (FranceAgriMer). The lost sale is priced by the account.
    BuiltIn(Practice("straw", cost_eur_ha_yr=-26), leave_straw),
    # The middle of 40-140 EUR/ha to establish and destroy (EU project NWRM). Judgements: a mixture with a
    # legume leaves the harvest as it is; diesel and seed emit 0.07 t, and its residues' N2O 0.04 t more than
    # the leaching that it prevents.
    BuiltIn(Practice("cover_crop", cost_eur_ha_yr=90, emissions_t_co2e_ha_yr=0.11), sow_cover_crops),
    BuiltIn(
        Practice(
            "reduced_tillage", cost_eur_ha_yr=-20, emissions_t_co2e_ha_yr=-0.05, harvest_change_pct=-2.55
        ),
        reduce_tillage,
        TILLAGE,
    ),
    # The low end of an advocate's 40-60 EUR/ha (conservation-agriculture.co.uk), and 30 l of diesel (a
    # judgement). Yields are 5.1 % lower over 128 studies ("Conservation tillage effects on European crop
    # yields: a meta-analysis"). Reduced tillage, above, gets half of each figure.
    BuiltIn(
        Practice("no_tillage", cost_eur_ha_yr=-40, emissions_t_co2e_ha_yr=-0.1, harvest_change_pct=-5.1),
        stop_tillage,
        TILLAGE,
    ),
    # A dressing of 10 t at 31 EUR/t (Soil Heroes Foundation, 2024). Judgements: haulage and spreading take
    # 7 EUR and 10 kg CO2e a tonne, and a tenth of its N replaces fertiliser.
    BuiltIn(
        Practice(
            "compost",
            cost_eur_ha_yr=380,
            emissions_t_co2e_ha_yr=0.1,
            n_change_kg_ha=-10,
            carbon_t_c_ha_yr=1.47,
            material="compost",
        ),
        adopt_anywhere,
        AMENDMENT,
    ),
    # 20 t at 25-30 EUR/t (Hauts-de-France, 2023), hauled and spread like compost. It saves no fertiliser,
    # since the field that loses it needs as much more.
    BuiltIn(
        Practice(
            "manure", cost_eur_ha_yr=690, emissions_t_co2e_ha_yr=0.2, carbon_t_c_ha_yr=1.66, material="manure"
        ),
        adopt_anywhere,
        AMENDMENT,
    ),
)
BUILT_IN = {entry.defaults.name: entry for entry in _BUILT_IN}


def supply_of(practice: Practice) -> str | None:
    """The supply on which the practice draws. `compost` and `manure` keep theirs, whatever they spread."""
    if practice.name in SUPPLY_OF_MATERIAL.values():
        return practice.name
    return SUPPLY_OF_MATERIAL.get(practice.material) if practice.carbon_t_c_ha_yr else None


def adopt(farming: Farming, practice: Practice) -> Farming:
    """The farming with one more practice, on all the land and with all the supply that are left for it.

    Each hectare has its share of the region's supply, so no plan can use more than there is.
    """
    spare_t_c_ha, supply = dict(farming.spare_t_c_ha), supply_of(practice)
    if supply:
        dressed_share = spare_t_c_ha[supply] / (practice.carbon_t_c_ha_yr or np.inf)
        practice = replace(practice, land_pct=min(practice.land_pct, 100 * dressed_share))
    how = BUILT_IN[practice.name].adopt if practice.name in BUILT_IN else adopt_anywhere
    changed, land_share, crops = how(farming, practice)
    crops_share = changed.land(crops) + (changed.new_ley_share if crops.all() else 0)
    reached = min(land_share / crops_share, 1) if crops_share else 0.0
    added_t_c_ha = dict(changed.added_t_c_ha)
    if practice.carbon_t_c_ha_yr:
        before = added_t_c_ha.get(practice.material, 0)
        added_t_c_ha[practice.material] = before + land_share * practice.carbon_t_c_ha_yr
    if supply:  # rounded, so that a supply that is used up leaves no room
        spare_t_c_ha[supply] = round(spare_t_c_ha[supply] - land_share * practice.carbon_t_c_ha_yr, 12)
    return replace(
        changed,
        yield_t_dm_ha=changed.yield_t_dm_ha * (1 + crops * reached * practice.harvest_change_pct / 100),
        n_kg_ha=max(changed.n_kg_ha + land_share * practice.n_change_kg_ha, 0),
        added_t_c_ha=added_t_c_ha,
        spare_t_c_ha=spare_t_c_ha,
        adopted_share={**changed.adopted_share, practice.name: land_share},
        emissions_t_co2e_ha=changed.emissions_t_co2e_ha + land_share * practice.emissions_t_co2e_ha_yr,
    )
