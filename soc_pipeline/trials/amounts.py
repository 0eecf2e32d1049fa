"""What a trial's arms use and yield on each field, as the study states it: costs, N, grain, amendments."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from soc_pipeline.core.errors import InputError, some
from soc_pipeline.trials.covariates import numbers, refuse_missing, require
from soc_pipeline.trials.design import as_label
from soc_pipeline.trials.settings import Trial

# These settings are whole amounts, given for the control too. Each maps to its name in a limit.
WHOLE_AMOUNTS = {
    "n_kg_ha_yr": "n_kg_yr",
    "grain_t_dm_ha_yr": "grain_t_dm_yr",
    "straw_t_dm_ha_yr": "straw_t_dm_yr",
}
SETTINGS_BY_ARM = ("imported_c_t_c_ha", "cost_eur_ha_yr", "emissions_t_co2e_ha_yr", *WHOLE_AMOUNTS)


def stated_amounts(
    trial: Trial, arms: Sequence[str], fields: pd.DataFrame, stocks: bool
) -> dict[str, np.ndarray]:
    """(fields, arms) for each of SETTINGS_BY_ARM that the trial gives. The control is the first arm."""
    if stocks and trial.imported_c_t_c_ha is None:
        raise InputError(
            "Carbon brought in as manure, compost or straw is not taken from the air here. State it as "
            "imported_c_t_c_ha, which may be 0."
        )
    stated = {
        name: by_arm(name, getattr(trial, name), arms, fields, for_control=name in WHOLE_AMOUNTS)
        for name in SETTINGS_BY_ARM
        if getattr(trial, name) is not None
    }
    for name in ("imported_c_t_c_ha", *WHOLE_AMOUNTS):
        if name in stated and stated[name].min() < 0:
            raise InputError(f"{name} is {stated[name].min():g} for some arm. It is an amount, 0 or more.")
    return stated


def has_costs(stated: Mapping[str, np.ndarray]) -> bool:
    """Whether the trial states anything that has a price."""
    return any(name in stated for name in ("cost_eur_ha_yr", *WHOLE_AMOUNTS))


def amount_columns(trial: Trial) -> list[str]:
    """The columns of the population that the trial's amounts name."""
    settings = [getattr(trial, name) for name in SETTINGS_BY_ARM]
    values = [value for each in settings for value in (each.values() if isinstance(each, dict) else [each])]
    return [value for value in values if isinstance(value, str)]


def by_arm(
    setting: str,
    given: float | str | Mapping,
    arms: Sequence[str],
    fields: pd.DataFrame,
    for_control: bool = False,
) -> np.ndarray:
    """A setting as (fields, arms), from a number, a column of the fields, or a table of either by arm.

    The control's value is 0 if none is given, unless `for_control` demands one.
    """
    control, *treatments = arms
    if not isinstance(given, Mapping):
        if for_control or (given != 0 and len(treatments) > 1):
            needed = arms if for_control else treatments
            raise InputError(f"{setting} must be a table by arm, with an entry for each of {some(needed)}.")
        given = dict.fromkeys(treatments, given)
    table = ({} if for_control else {control: 0}) | {as_label(arm): value for arm, value in given.items()}
    if unmatched := sorted(set(table) ^ set(arms)):
        fault = "has no entry for" if unmatched[0] in arms else "names an unknown arm,"
        raise InputError(f"{setting} {fault} '{unmatched[0]}'. The arms are {some(arms)}.")
    return np.column_stack([_by_field(table[arm], fields) for arm in arms])


def beyond_control(amounts: np.ndarray) -> np.ndarray:
    """(fields, arms) less each field's amount under the control."""
    return amounts - amounts[:, :1]


def _by_field(value: float | str, fields: pd.DataFrame) -> np.ndarray:
    if not isinstance(value, str):
        return np.full(len(fields), float(value))
    require(fields, [value])
    refuse_missing(fields[value])
    return numbers(fields[value])
