"""A trial's arms in the terms of the account: gains, flows, and the material that each gain is owed to."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from soc_pipeline.account.terms import Changes
from soc_pipeline.contracts import responses
from soc_pipeline.contracts.responses import MATERIALS, Material
from soc_pipeline.core.errors import InputError, some
from soc_pipeline.soil_models.carbon_inputs import SHOOT_C_SHARE
from soc_pipeline.trials.amounts import beyond_control
from soc_pipeline.trials.design import as_label
from soc_pipeline.trials.settings import Trial

# The flow that each setting states.
FLOWS = {
    "n_kg_ha_yr": responses.MINERAL_N,
    "grain_t_dm_ha_yr": responses.GRAIN,
    "straw_t_dm_ha_yr": responses.STRAW_REMOVED,
    "cost_eur_ha_yr": responses.PRACTICE_COST,
    "emissions_t_co2e_ha_yr": responses.PRACTICE_EMISSIONS,
}
MATERIAL_WORDS: dict[Material, str] = {
    "compost": "compost|biowaste",
    "manure": "manure|slurry|dung|fym|digestate|sludge",
    "straw": "straw|stover|stubble|crop.?residue",
}
UNNAMED_MATERIAL: Material = "manure"  # nearly all of it is spread already, so it earns the least removal


def arm_materials(trial: Trial, arms: Sequence[str]) -> list[Material]:
    """What each arm brings in: as stated, or else as the arm, its column or the trial is named."""
    if isinstance(trial.material, str):
        return [trial.material] * len(arms)
    stated = {as_label(arm): material for arm, material in (trial.material or {}).items()}
    if unknown := sorted(set(stated) - set(arms)):
        raise InputError(f"material names an unknown arm, '{unknown[0]}'. The arms are {some(arms)}.")
    general = _named_material(trial.stated("arm").name or "") or _named_material(trial.name)
    return [stated.get(arm) or _named_material(arm) or general or UNNAMED_MATERIAL for arm in arms]


def trial_changes(
    trial: Trial, arms: Sequence[str], stated: Mapping[str, np.ndarray], effect: np.ndarray
) -> Changes:
    """What each arm changes against the control, from (fields, arms) effects and `amounts.stated_amounts`.

    A trial cannot tell which part of an effect came from the material that was brought in or left on the
    field. So all of it is taken to have, up to the carbon that the material held. Several materials share
    it in proportion to their carbon.
    """
    years, none = trial.duration_years, np.zeros(effect.shape)
    flows = {flow: beyond_control(stated[name]) for name, flow in FLOWS.items() if name in stated}
    flows[responses.STRAW_RETAINED] = -flows.get(responses.STRAW_REMOVED, none)

    imported, materials = stated.get("imported_c_t_c_ha", none), np.array(arm_materials(trial, arms))
    carbon_t_c = {each: beyond_control(imported * (materials == each)) for each in MATERIALS}
    flows[responses.AMENDMENT_C] = beyond_control(imported) / years
    flows[responses.COMPOST_C] = carbon_t_c["compost"] / years
    flows[responses.IMPORTED_STRAW_C] = carbon_t_c["straw"] / years
    carbon_t_c["straw"] = carbon_t_c["straw"] + years * SHOOT_C_SHARE * flows[responses.STRAW_RETAINED]

    gain, whole = np.nan_to_num(effect), sum(carbon_t_c.values(), none)
    stored_share = np.divide(gain, whole, out=np.zeros(effect.shape), where=whole != 0).clip(0, 1)
    by_material = {each: stored_share * carbon for each, carbon in carbon_t_c.items()}
    return Changes(years, gain, responses.Flows(flows, (), {}), by_material)


def chosen_changes(changes: Changes, choice: np.ndarray) -> Changes:
    """The changes of each field's chosen arm alone, as (fields, 1)."""

    def chosen(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, choice[:, None], axis=1)

    flows = {name: chosen(values) for name, values in changes.flows.amounts.items()}
    by_material = {name: chosen(values) for name, values in changes.gain_by_material.items()}
    return Changes(changes.years, chosen(changes.gain_t_c), responses.Flows(flows, (), {}), by_material)


def _named_material(name: str) -> Material | None:
    """The material that the name mentions, if any. A mixture counts as UNNAMED_MATERIAL."""
    found = [each for each, words in MATERIAL_WORDS.items() if re.search(words, name, re.IGNORECASE)]
    return UNNAMED_MATERIAL if len(found) > 1 else next(iter(found), None)
