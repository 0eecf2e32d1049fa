"""Every item of emissions and cost: its factors with their sources and errors, its driver, and its label.

To add an item, add it to ITEMS, with any new factor or driver that it needs. Its setting, its columns, its
part in the intervals, and its place in headlines, trials and the report all follow from that.
"""

from functools import partial

import numpy as np

from soc_pipeline.account.cover_crops import COVER_CROP_SHARE, COVER_CROP_T_CO2E_HA_YR
from soc_pipeline.account.n2o import DIRECT, N2O, ORGANIC_VOLATILISED, OTHER_DIRECT, VOLATILISED, n2o_terms
from soc_pipeline.account.terms import Amount, Changes, Driver, Estimate, Factor, Item, Rates, Term
from soc_pipeline.contracts import responses as flow
from soc_pipeline.contracts.responses import (
    COMPOST_C,
    IMPORTED_STRAW_C,
    MATERIALS,
    PRACTICE_COST,
    PRACTICE_EMISSIONS,
    Material,
)
from soc_pipeline.soil_models.carbon_inputs import SHOOT_C_SHARE

CO2_PER_C = 44 / 12
# Manure and biowaste are wet, and about half of their heat goes into drying them: a judgement.
USEFUL_HEAT_SHARE: dict[Material, float] = {"straw": 1, "manure": 0.5, "compost": 0.5}

# Factors

FATES = "other fates"  # a source of doubt

STRAW_N = Factor(
    "straw_n_kg_t_dm",
    Estimate(6, 38),
    N2O,
    "kg N per t of dry cereal straw, or a table of them by crop. IPCC 2019, table 11.1a, wheat and maize.",
    by_crop=lambda group: group.straw_n,
)
MANUFACTURE = Factor(
    "manufacture_kg_co2e_kg_n",
    Estimate(3.6, 35),  # a judgement: plants without the best technique emit about double
    "fertiliser manufacture",
    "kg CO2e to make 1 kg of synthetic N. Yara's life-cycle analysis of ammonium nitrate from European "
    "plants with the best available technique.",
)
GRAIN_LEAKAGE = Factor(
    "grain_leakage_t_co2e_t_dm",
    Estimate(0.9, 50),  # a judgement: not all is replaced, and what is may take new land
    "leakage",
    "t CO2e to grow 1 t of displaced cereal grain elsewhere, or a table of them by crop. Poore and Nemecek "
    "(2018), as Our World in Data gives it: farming (0.8) and land-use change (0.1) per t of wheat and rye "
    "bread, world mean. It is applied to dry grain unconverted, and assumes that all lost grain is replaced.",
    by_crop=lambda group: group.leakage,
)
STRAW_LEAKAGE = Factor(
    "straw_leakage_t_co2e_t_dm",
    Estimate(0, 50),
    "leakage",
    "t CO2e to replace 1 t of dry straw that is no longer sold. If stated, it takes the place of straw's "
    "other fates.",
    only_if_stated=True,
)
FUEL = Factor(
    "fuel_t_co2e_t_c",
    Estimate(1.8, 40),
    FATES,
    "t CO2e of fossil fuel that burning 1 t of straw's carbon spares: 39 GJ in place of natural gas at "
    "56 kg CO2 per GJ, less a sixth for harvest and haulage. Wet manure and biowaste spare half as much.",
)


def _fate(material: Material, fate: str, share: Estimate, source: str) -> Factor:
    where = {"spread": "been spread on another field", "burnt": "been burnt for energy"}[fate]
    text = f"Share of diverted or imported {material} that would otherwise have {where}. {source}"
    unless = STRAW_LEAKAGE if material == "straw" else None
    return Factor(f"{material}_{fate}_share", share, FATES, text, is_share=True, zero_if_stated=unless)


# What is neither spread nor burnt would have been left to rot, which stores and spares nothing.
SPREAD: dict[Material, Factor] = {
    "straw": _fate(
        "straw",
        "spread",
        Estimate(0.6, 33),
        "Most straw that is sold beds livestock and returns to soil as manure (Farmers Weekly; PMC4461160). "
        "A judgement takes four fifths, of which a quarter rots on the way.",
    ),
    "manure": _fate(
        "manure", "spread", Estimate(0.95, 9), "Nearly all of Europe's manure is spread already: a judgement."
    ),
    "compost": _fate(
        "compost",
        "spread",
        Estimate(0.5, 40),
        "A judgement from the European Compost Network's figure that over half of Europe's municipal "
        "biowaste is still incinerated or landfilled.",
    ),
}
BURNT: dict[Material, Factor] = {
    "straw": _fate("straw", "burnt", Estimate(0.1, 80), "A judgement for Europe; it is far more in Denmark."),
    "manure": _fate("manure", "burnt", Estimate(0.02, 100), "A judgement: some poultry litter is."),
    "compost": _fate(
        "compost", "burnt", Estimate(0.2, 60), "A judgement: biowaste in mixed waste is often incinerated."
    ),
}

# The errors of prices are judgements from the ranges in their sources.
N_PRICE = Factor(
    "n_eur_kg",
    Estimate(1.2, 35),
    "prices",
    "Synthetic N, EUR/kg N. A round figure for a price that swings: in calcium ammonium nitrate, the "
    "Bavarian Farmers' Association's quotes come to 0.73 in January 2021, 1.14 in September and 2.17 in "
    "October.",
    section="prices",
)
GRAIN_PRICE = Factor(
    "grain_eur_t_dm",
    Estimate(220, 20),
    "prices",
    "Cereal grain, EUR/t of dry matter; other crops take a multiple of it. A round farm price, about 190 at "
    "14 % moisture; press reports put Euronext milling wheat at 228 in July 2024, and later at 205.",
    section="prices",
    by_crop=lambda group: group.price,
)
STRAW_PRICE = Factor(
    "straw_eur_t_dm",
    Estimate(50, 35),
    "prices",
    "Straw before baling, EUR/t of dry matter. Landwirt (2014) reports 40-80 for it loose in the field; "
    "Landberatung Lüneburg (2018) advises 30-35.",
    section="prices",
    by_crop=lambda group: 1,
)
AS_COSTED = Factor(
    "practice_cost", Estimate(1, 40), "prices", "A practice's own cost; the error is a judgement.", None
)
AS_ESTIMATED = Factor(
    "practice_emissions",
    Estimate(1, 50),
    "practices' own emissions",
    "A practice's own emissions; the error is a judgement.",
    None,
)
COVER_CROP = Factor(
    "cover_crop_t_co2e_ha_yr",
    Estimate(COVER_CROP_T_CO2E_HA_YR, 50),
    AS_ESTIMATED.doubt,
    "t CO2e a year from a hectare of cover crop, where the runs give none: diesel, seed, and the N2O "
    "of its residues less that of the leaching which it prevents. A judgement.",
)

# Drivers

# For material whose N is not reported. Straw's follows from its factors, and the others are judgements.
C_TO_N: dict[Material, float] = {
    "straw": 1000 * SHOOT_C_SHARE / STRAW_N.default.value,
    "manure": 15,
    "compost": 13,
}


def change_in(name: str) -> Driver:
    return lambda changes, rates: changes.flows.amounts.get(name, 0.0)


def by_crop(factor: Factor, name: str) -> Driver:
    return lambda changes, rates: rates.weigh(factor, changes.flows, name)


def _taken(amount: Amount, rates: Rates) -> Amount:
    """What a field takes from others. What it gives them earns no credit, unless the study asks for that."""
    return amount if rates.credits_extra_production else np.maximum(amount, 0)


def grain_displaced_t_co2e(changes: Changes, rates: Rates) -> Amount:
    return _taken(-rates.weigh(GRAIN_LEAKAGE, changes.flows, flow.GRAIN), rates)


def _brought_t_c(material: Material, changes: Changes) -> Amount:
    straw, compost, whole = (
        changes.flows.amounts.get(name, 0.0) for name in (IMPORTED_STRAW_C, COMPOST_C, flow.AMENDMENT_C)
    )
    return {"straw": straw, "compost": compost, "manure": whole - straw - compost}[material]


def brought_n_kg(material: Material, changes: Changes, rates: Rates) -> Amount:
    """The material's share of the organic N, by its carbon. If no organic N is reported, from its C : N."""
    carbon, amounts = _brought_t_c(material, changes), changes.flows.amounts
    reported, whole = amounts.get(flow.ORGANIC_N, 0.0), amounts.get(flow.AMENDMENT_C, 0.0)
    if not np.any(whole):
        return reported if material == "manure" else 0.0
    share = np.where(whole == 0, material == "manure", carbon / np.where(whole == 0, 1, whole))
    return np.where(reported == 0, 1000 * carbon / C_TO_N[material], share * reported)


def straw_diverted_t_dm(changes: Changes, rates: Rates) -> Amount:
    imported = _brought_t_c("straw", changes) / SHOOT_C_SHARE
    return _taken(imported - changes.flows.amounts.get(flow.STRAW_REMOVED, 0.0), rates)


def diverted_t_c(material: Material, changes: Changes, rates: Rates) -> Amount:
    if material == "straw":
        return SHOOT_C_SHARE * straw_diverted_t_dm(changes, rates)
    return _taken(_brought_t_c(material, changes), rates)


def diverted_n_kg(material: Material, changes: Changes, rates: Rates) -> Amount:
    unsold = -rates.weigh(STRAW_N, changes.flows, flow.STRAW_REMOVED) if material == "straw" else 0.0
    return _taken(unsold + brought_n_kg(material, changes, rates), rates)


def diverted_gain_t_c(material: Material, changes: Changes, rates: Rates) -> Amount:
    """Another field would have stored as much of the material as this one does."""
    return _taken(changes.gain_by_material.get(material, 0.0), rates)


def replaced_n_kg(material: Material, changes: Changes, rates: Rates) -> Amount:
    """The synthetic N that the material replaces here, and so would have replaced on another field."""
    if not np.any(brought := np.maximum(brought_n_kg(material, changes, rates), 0)):
        return 0.0
    whole = sum(np.maximum(brought_n_kg(each, changes, rates), 0) for each in MATERIALS)
    replaced = np.clip(-changes.flows.amounts.get(flow.MINERAL_N, 0.0), 0, whole)
    return replaced * brought / np.where(whole == 0, 1, whole)


# Items


def _n2o_of(material: Material, n_kg: Driver) -> tuple[Term, ...]:
    """Tier 1 lets the N in straw leach, but not volatilise."""
    if material == "straw":
        return n2o_terms(n_kg, OTHER_DIRECT, None, STRAW_N)
    return n2o_terms(n_kg, OTHER_DIRECT, ORGANIC_VOLATILISED)


def _on_other_fields(material: Material) -> tuple[Term, ...]:
    """The fields that lose the material are spared its N2O, and buy the fertiliser that it replaced."""
    spared = _n2o_of(material, partial(diverted_n_kg, material))
    replaced = partial(replaced_n_kg, material)
    bought = (*n2o_terms(replaced, DIRECT, VOLATILISED), Term(replaced, (MANUFACTURE,), 1 / 1000))
    spread = SPREAD[material]
    return (*(term.times(spread, -1) for term in spared), *(term.times(spread) for term in bought))


def _fuel(material: Material) -> Term:
    carbon = partial(diverted_t_c, material)
    return Term(carbon, (BURNT[material], FUEL), USEFUL_HEAT_SHARE[material])


MINERAL_N_KG = change_in(flow.MINERAL_N)

STORED_ELSEWHERE = Item(
    "stored_elsewhere",
    "Carbon that other fields would have stored",
    "soil",
    tuple(Term(partial(diverted_gain_t_c, each), (SPREAD[each],), CO2_PER_C) for each in MATERIALS),
)

ITEMS = (
    STORED_ELSEWHERE,
    Item(
        "avoided_erosion",
        "Carbon that erosion would only have moved",
        "soil",
        (
            Term(
                lambda changes, _: changes.years * changes.flows.amounts.get(flow.ERODED_C, 0.0),
                (),
                -CO2_PER_C,
            ),
        ),
    ),
    Item("n2o_fertiliser", "N2O from fertiliser", "farm", n2o_terms(MINERAL_N_KG, DIRECT, VOLATILISED)),
    Item("n2o_straw", "N2O from straw", "farm", _n2o_of("straw", by_crop(STRAW_N, flow.STRAW_RETAINED))),
    Item(
        "n2o_amendments",
        "N2O from material brought in",
        "farm",
        tuple(term for each in MATERIALS for term in _n2o_of(each, partial(brought_n_kg, each))),
    ),
    Item(
        "practice",
        "The practice's own emissions",
        "farm",
        (
            Term(change_in(PRACTICE_EMISSIONS), (AS_ESTIMATED,)),
            Term(change_in(COVER_CROP_SHARE), (COVER_CROP,)),
        ),
    ),
    Item("manufacture", "Making fertiliser", "elsewhere", (Term(MINERAL_N_KG, (MANUFACTURE,), 1 / 1000),)),
    Item(
        "grain_leakage",
        "Lost harvests grown elsewhere",
        "elsewhere",
        (Term(grain_displaced_t_co2e, (GRAIN_LEAKAGE,)),),
    ),
    Item(
        "straw_leakage",
        "Replacing diverted straw",
        "elsewhere",
        (_fuel("straw"), Term(straw_diverted_t_dm, (STRAW_LEAKAGE,))),
    ),
    Item(
        "amendment_leakage",
        "Fuel in place of manure and biowaste",
        "elsewhere",
        (_fuel("manure"), _fuel("compost")),
    ),
    Item(
        "other_fields",
        "Nitrogen on the fields that lose the material",
        "elsewhere",
        tuple(term for each in MATERIALS for term in _on_other_fields(each)),
    ),
    Item("fertiliser_cost", "Fertiliser bought", "cost", (Term(MINERAL_N_KG, (N_PRICE,)),)),
    Item(
        "grain_cost", "Harvests lost", "cost", (Term(by_crop(GRAIN_PRICE, flow.GRAIN), (GRAIN_PRICE,), -1),)
    ),
    Item(
        "straw_cost",
        "Straw not sold",
        "cost",
        (Term(by_crop(STRAW_PRICE, flow.STRAW_REMOVED), (STRAW_PRICE,), -1),),
    ),
    Item("practice_cost", "The practice's own cost", "cost", (Term(change_in(PRACTICE_COST), (AS_COSTED,)),)),
)

EMISSION_ITEMS = tuple(item for item in ITEMS if item.group != "cost")
COST_ITEMS = tuple(item for item in ITEMS if item.group == "cost")
FACTORS = tuple(dict.fromkeys(factor for item in ITEMS for term in item.terms for factor in term.factors))
