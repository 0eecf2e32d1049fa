"""The measured and the simulated effect of each treatment against its control."""

from typing import get_args

import numpy as np
import pandas as pd

from soc_pipeline.core.errors import InputError, Problems, some
from soc_pipeline.core.notes import Notes
from soc_pipeline.evidence.drivers import field_management, has_inputs, site_soil, site_weather, with_yields
from soc_pipeline.evidence.folder import ExperimentFolder
from soc_pipeline.evidence.tables import COMBINED, MINERAL_N, prediction_column
from soc_pipeline.soil_models import SoilModelName, simulate_soil_carbon

# Standard errors as shares of the stock, for samplings that state none. They are a judgement.
SE_OF_ONE_PLOT, SE_OF_A_MEAN = 0.05, 0.035
# A control's stock is held for this long beyond its first and last sampling, and two samplings this far
# apart can show the gap at the start. Both are a judgement of how slowly an untreated soil changes.
YEARS_HELD, YEARS_APART_AT_START = 2, 5
# The yearly carbon of a modest cereal crop, a judgement. Tillage's error is far larger than its doubt.
STAND_IN_INPUTS = {"c_shoot_t_ha": 1.5, "c_root_t_ha": 0.5}


def pair_effects(folder: ExperimentFolder, notes: Notes) -> pd.DataFrame:
    """One row for each pair and each year after its start in which the treatment was sampled.

    The rows have the columns of `experiment_effects` but for the quantiles.
    """
    sites = folder.sites.set_index("site", drop=False)
    managed = dict(list(with_yields(folder.management, notes).groupby(["site", "treatment"])))
    sampled = dict(list(_with_standard_errors(folder.soc, notes).groupby(["site", "treatment"])))
    no_stocks = f"{folder.files['soc'].name} has no stocks of both from about the same year after their start"
    no_inputs = (
        f"{folder.files['management'].name} gives neither a crop with its yield_t_dm_ha, "
        "nor c_shoot_t_ha and c_root_t_ha"
    )
    left_out: dict[str, list[str]] = {no_stocks: [], no_inputs: []}
    effects, stood_in, problems = [], [], Problems()
    for pair in folder.pairs.itertuples(index=False):
        site, arms = sites.loc[pair.site], [(pair.site, pair.control), (pair.site, pair.treatment)]
        name = f"'{pair.treatment}' against '{pair.control}' at '{pair.site}'"
        starts = (pair.start_year, site.start_year, max(managed[arm].year.min() for arm in arms))
        start_year = int(next(year for year in starts if pd.notna(year)))
        stocks = [sampled[arm] for arm in arms if arm in sampled]
        if len(stocks) < 2 or (rows := _measured(stocks[0], stocks[1], start_year)).empty:
            left_out[no_stocks].append(name)
            continue
        with problems.gather():
            years = np.arange(start_year, rows.year.max())  # a stock reflects the years before its own
            control, treated = (_of_years(managed[arm], years, folder) for arm in arms)
            kind, is_known = _kind(pair.practice, control, treated), has_inputs(control) & has_inputs(treated)
            if not is_known.all():
                if kind != "tillage":
                    left_out[no_inputs].append(name)
                    continue
                stood_in.append(name)
                for arm in (control, treated):
                    arm.loc[~is_known, list(STAND_IN_INPUTS)] = list(STAND_IN_INPUTS.values())
            soil = site_soil(site, np.nan_to_num(site.start_soc_t_c_ha, nan=stocks[0].soc_t_c_ha.iloc[0]))
            weather = site_weather(folder, site, years, notes)
            management = field_management([control, treated.assign(tillage=control.tillage), treated], site)
            age = rows.year.to_numpy() - start_year
            columns = {**pair._asdict(), "location": site.location, "kind": kind, "years_since_start": age}
            for model in get_args(SoilModelName):
                simulated = simulate_soil_carbon(soil, weather, management, model)[0][:, age - 1]
                columns[prediction_column(model)] = simulated[2] - simulated[0]
                if model == "ensemble":
                    columns["tillage_t_c_ha"] = simulated[2] - simulated[1]
            effects.append(pd.DataFrame({**rows, **columns}))
    for reason, names in left_out.items():
        if names:
            notes.add("left_out", message := f"These pairs are left out, as {reason}: {some(names, 4)}.")
            if not effects:
                problems.add(f"{folder.files['pairs']}: no pair can be compared. {message}")
    problems.refuse()
    if stood_in:
        notes.add(
            "assumption",
            f"In years for which {no_inputs}, both treatments of these tillage pairs get "
            f"{sum(STAND_IN_INPUTS.values()):g} t C/ha of plant carbon: {some(stood_in, 4)}.",
        )
    notes[:] = dict.fromkeys(notes)  # a site's pairs say the same of its weather
    return pd.concat(effects, ignore_index=True).drop(columns="start_year")


def _with_standard_errors(soc: pd.DataFrame, notes: Notes) -> pd.DataFrame:
    """The samplings in order of time, each with a standard error. One of 0 counts as not stated."""
    assumed = np.where(soc.plots == 1, SE_OF_ONE_PLOT, SE_OF_A_MEAN) * soc.soc_t_c_ha
    is_stated = soc.se_t_c_ha > 0
    if not is_stated.all():
        which = f"{(~is_stated).sum():,}" if is_stated.any() else "any"
        notes.add(
            "assumption",
            f"No standard error is given for {which} of the experiments' {len(soc):,} stocks. "
            f"It is taken as {100 * SE_OF_ONE_PLOT:g} % of the stock for a single plot, "
            f"and else as {100 * SE_OF_A_MEAN:g} %.",
        )
    return soc.assign(se_t_c_ha=soc.se_t_c_ha.where(is_stated, assumed)).sort_values("year")


def _measured(control: pd.DataFrame, treated: pd.DataFrame, start_year: int) -> pd.DataFrame:
    """Treatment less control in the treatment's sampling years, less the gap between them at the start.

    Where the control was sampled in other years, it is interpolated in a straight line, because it changes
    more slowly than the treatment. The gap comes from the last sampling of each up to `start_year`.
    """
    gap_t_c_ha = gap_variance = 0.0
    before = [arm[arm.year <= start_year].tail(1) for arm in (control, treated)]
    if len(first := pd.concat(before)) == 2 and np.ptp(first.year) <= YEARS_APART_AT_START:
        gap_t_c_ha = np.diff(first.soc_t_c_ha)[0]
        gap_variance = (first.se_t_c_ha**2).sum() if gap_t_c_ha else 0.0  # one common figure has no noise
    reach = treated.year.between(control.year.min() - YEARS_HELD, control.year.max() + YEARS_HELD)
    treated = treated[reach & (treated.year > start_year)]
    control_t_c_ha = np.interp(treated.year, control.year, control.soc_t_c_ha)
    control_se = np.interp(treated.year, control.year, control.se_t_c_ha)
    return treated[["year"]].assign(
        measured_t_c_ha=treated.soc_t_c_ha - control_t_c_ha - gap_t_c_ha,
        measured_se_t_c_ha=np.sqrt(treated.se_t_c_ha**2 + control_se**2 + gap_variance),
    )


def _of_years(rows: pd.DataFrame, years: np.ndarray, folder: ExperimentFolder) -> pd.DataFrame:
    if len(missing := np.setdiff1d(years, rows.year)):
        raise InputError(
            f"{folder.files['management']}: site '{rows.site.iloc[0]}', treatment '{rows.treatment.iloc[0]}' "
            f"has no row for {some(missing)}. Give every year from {years[0]}, when its pair starts, "
            f"to {years[-1]}, the year before the last sampling."
        )
    return rows.set_index("year").loc[years].fillna({"tillage": "full"})


def _kind(practice: object, control: pd.DataFrame, treated: pd.DataFrame) -> str:
    """The kind of practice that a pair tests, from what differs between the two.

    Whatever acts only through the crop's growth, as P and lime also do, counts as nitrogen. The models know
    all of them by the yield alone, and miss them alike.
    """

    def differ(*columns: str) -> bool:
        return any((control[name].fillna(0) != treated[name].fillna(0)).any() for name in columns)

    adds_carbon = differ(
        *("crop", "residues", "straw_added_t_dm_ha", "amendment", "amendment_t_c_ha"),
        *("cover_crop", "cover_crop_t_dm_ha", "c_cover_shoot_t_ha"),
    )
    if differ("tillage"):
        return COMBINED if adds_carbon else "tillage"
    # Shoots whose carbon is given may hide straw that one treatment leaves and the other takes.
    hides_straw = differ("c_shoot_t_ha") and control.residues.isna().any() and not differ("n_kg_ha")
    return "added_carbon" if (adds_carbon or hides_straw) and practice != MINERAL_N else "nitrogen"
