"""The fields that a trial's policies choose among: a table of the user's, or the study's SimUs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from soc_pipeline.contracts.simus import has_systems, with_users_ids
from soc_pipeline.core.errors import InputError, some
from soc_pipeline.core.schema import FLOAT, TEXT, Column
from soc_pipeline.core.unit_ids import UNIT_ID
from soc_pipeline.sources.readers.settings import TableFormat
from soc_pipeline.sources.readers.table import read_table
from soc_pipeline.trials.amounts import amount_columns
from soc_pipeline.trials.design import Plots
from soc_pipeline.trials.rows import AREA, carbon_column, covariate_columns, labelled, stored_in
from soc_pipeline.trials.settings import STOCK_UNITS, Population, Trial
from soc_pipeline.trials.tables import FIELD


@dataclass(frozen=True, eq=False)
class StudySimus:
    """The study's SimUs, as a population for its trials."""

    rows: pd.DataFrame  # of the table `simus`, without the regions that the study excludes
    soil_depth_cm: float  # to which their carbon is given


def read_fields(
    trial: Trial,
    population: Population,
    paths: Sequence[Path],
    simus: StudySimus | None,
    covariates: list[str],
    stocks: bool,
    headers: dict[str, str],
) -> pd.DataFrame:
    """A row for each field, indexed by its name.

    Args:
        trial: Its settings name the further columns to read, such as costs.
        population: The trial's.
        paths: The population's files, unless it is the SimUs.
        simus: None if the study has none.
        covariates: Those that the effects depend on. The trial's others are read only if they are there.
        stocks: Whether the trial's results, and so the fields' baseline, are in t C/ha and not in %.
        headers: Is filled with the header for each of our columns.
    """
    source: Sequence[Path] | pd.DataFrame
    if population.simus:
        if simus is None:
            raise InputError(
                "population has simus = true, but the study has no [simus]. Add them, or give a path."
            )
        source = with_users_ids(simus.rows).drop(columns="baseline")  # theirs is a scenario
        form = _form_of_simus(trial, population, simus, covariates, stocks)
    else:
        # The baseline has the trial's unit, unless a bulk density turned the trial's carbon into stocks.
        in_trial_unit = ("baseline",) if stocks == (trial.unit in STOCK_UNITS) else ()
        source, form = paths, stored_in(population, in_trial_unit, trial.unit)
    table = read_table(
        source,
        _columns(trial, covariates, stocks),
        form,
        label="the SimUs",
        section="trials.population",
        filled=("field", "area_ha"),
        headers=headers,
    )
    fields = labelled(table.to_pandas())
    if "field" not in fields:
        fields["field"] = [str(row + 1) for row in range(len(fields))]
    if (twice := fields["field"].duplicated()).any():
        raise InputError(
            f"The population lists field {some(fields['field'][twice].unique())} twice. Keep one."
        )
    return fields.set_axis(fields["field"].to_numpy())


def field_names(population: Population, simus: pd.DataFrame) -> pd.Series:
    """The name that each row of `simus` has among the fields, where they are the population."""
    form = TableFormat(columns={"field": population.columns.get("field", _id_column(simus))})
    names = read_table(with_users_ids(simus), [FIELD], form, label="the SimUs", section="trials.population")
    return labelled(names.to_pandas())["field"]


def _id_column(simus: pd.DataFrame) -> str:
    return UNIT_ID if has_systems(simus) else "simu_id"


def area_column(fields: pd.DataFrame) -> str | None:
    """None if the fields are the trial's own plots, and those have no areas."""
    return "area_ha" if fields["area_ha"].notna().any() else None


def count_sites(rows: pd.DataFrame) -> int:
    """From rows of `trial_plots`. A trial whose file names no site is taken to lie at one."""
    return max(1, rows.loc[rows["outcome"].notna(), "site"].nunique())


def unmeasured_site_sd(trial: Trial, plots: Plots, rows: pd.DataFrame) -> float:
    """The relative SD that the spread between sites adds to a population's mean effect.

    With a spread S, the mean of n sites errs by S / sqrt(n). The trial's own errors treat its G blocks or
    plots as independent, and so hold S / sqrt(G) of that. What is left is S sqrt(1 / n - 1 / G). It is 0 for
    the trial's own plots, and for fields that are matched to the trial's sites by that covariate.
    """
    if trial.population is None or any(covariate.name == "site" for covariate in plots.covariates):
        return 0.0
    replicates = len(np.unique(plots.replicate))
    return trial.population.between_sites_sd_pct / 100 * max(0, 1 / count_sites(rows) - 1 / replicates) ** 0.5


def _columns(trial: Trial, covariates: list[str], stocks: bool) -> list[Column]:
    listed = [
        *(Column(policy.cluster_by, TEXT, "") for policy in trial.policies if policy.cluster_by),
        *(Column(name, FLOAT, "") for name in amount_columns(trial)),
        *(Column(name, TEXT, "", optional=True) for name in ("field", "region", "country")),
        Column("wetness", FLOAT, "", "", (0, 100), optional=True),
        *(
            replace(column, optional=column.name not in covariates)
            for column in (carbon_column("baseline", stocks), *covariate_columns(trial))
        ),
        AREA,
    ]
    return list({column.name: column for column in listed}.values())  # of two with one name, the later


def _form_of_simus(
    trial: Trial, population: Population, simus: StudySimus, covariates: list[str], stocks: bool
) -> TableFormat:
    """The population's settings, with the columns of `simus` that stand for a field's."""
    ours = {"field": _id_column(simus.rows), "area_ha": "cropland_ha"}
    if "baseline" in covariates and "baseline" not in population.columns:
        if trial.depth_cm != simus.soil_depth_cm:
            raise InputError(
                f"The baseline is for {trial.depth_cm:g} cm and the SimUs' carbon for "
                f"{simus.soil_depth_cm:g}. Name a column of the SimUs that matches, in population: "
                'columns = { baseline = "..." }.'
            )
        ours["baseline"] = "soc0_t_c_ha" if stocks else "oc_pct"
    return population.model_copy(update={"columns": ours | population.columns})
