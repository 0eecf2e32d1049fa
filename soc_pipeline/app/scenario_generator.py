"""`soc_pipeline.simulate`: seeded paths of soil carbon under any management, from an opened lake."""

from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
import pandas as pd

from soc_pipeline.contracts.responses import CarbonPaths, Conditions
from soc_pipeline.contracts.simus import users_ids
from soc_pipeline.core.errors import InputError, some
from soc_pipeline.core.schema import YEAR
from soc_pipeline.lake.query import Lake
from soc_pipeline.metamodel.model import RegionModel
from soc_pipeline.metamodel.paths import carbon_paths
from soc_pipeline.metamodel.store import load_model, modelled_simus
from soc_pipeline.metamodel.terms import Management
from soc_pipeline.outlook.chance import Chance
from soc_pipeline.outlook.generator import SimulatedPaths
from soc_pipeline.outlook.settings import MAX_VALUES, Outlook


@dataclass(frozen=True)
class AskedManagement:
    """The management that the caller describes. What is not given stays as in each SimU's baseline."""

    scenario: str | None
    n_kg_ha: float | None
    retention_pct: float | None
    practice: str | None

    def check(self, runs: pd.DataFrame) -> None:
        """Against the rows of `scenarios`, so that no stream fails half-way."""
        if self.scenario is not None and (self.n_kg_ha, self.retention_pct, self.practice) != (None,) * 3:
            raise InputError("Give either a scenario, or N, retention and practice.")
        for name, rate, most in (("n_kg_ha", self.n_kg_ha, 2000), ("retention_pct", self.retention_pct, 100)):
            if rate is not None and not (isinstance(rate, Real) and 0 <= float(rate) <= most):
                raise InputError(f"{name} must be a number from 0 to {most}, not {rate!r}.")
        for column, label in (("scenario", self.scenario), ("practice", self.practice or None)):
            lacking = sorted(set(runs.region) - set(runs.region[runs[column] == label]))
            if label is not None and lacking:
                raise InputError(
                    f"There are no runs of the {column} {label!r} in {some(lacking)}. Choose other "
                    "`regions`, or one of: "
                    f"{some(runs[column].dropna().unique(), 30) or 'none'}."
                )

    def management(self, model: RegionModel) -> Management:
        scenarios = model.management()
        if self.scenario is not None:
            return scenarios.take(np.full(len(model.simu_ids), model.scenarios.index(self.scenario)))
        usual = scenarios.take(model.baseline)
        if self.n_kg_ha is None and self.retention_pct is None and self.practice is None:
            return usual
        practices = np.array([*model.management_terms.practices, ""])
        return model.management(
            usual.n_kg_ha if self.n_kg_ha is None else self.n_kg_ha,
            usual.retention_pct if self.retention_pct is None else self.retention_pct,
            practices[usual.practice] if self.practice is None else self.practice,
        )


def simulate(
    lake: Lake,
    *,
    scenario: str | None = None,
    n_kg_ha: float | None = None,
    retention_pct: float | None = None,
    practice: str | None = None,
    start_year: int | None = None,
    stop_year: int | None = None,
    climate: str | None = None,
    response: str = "soc",
    first_year: int | None = None,
    last_year: int | None = None,
    resample_from: int | None = None,
    regions: Collection[str] | None = None,
    simu_ids: Collection[int] | None = None,
    draws: int | None = None,
    seed: int | None = None,
) -> SimulatedPaths:
    """Equally likely paths of the stock (`response="soc"`) or of its gain over the baseline (`"effect"`).

    The management is a `scenario`, or else the baseline with any of `n_kg_ha`, `retention_pct` and
    `practice` changed. It is adopted in `start_year`, and `stop_year` is the first year without it.
    A study with several climates needs a `climate`. From `resample_from`, by default the first year past its
    weather, each year gets the weather of a random one of its last 20, and any change that `[warming]` gives.
    `last_year`, `draws` and `seed` default to the study's. Paths take the simulator as true.

    >>> for frame in simulate(lake, retention_pct=90, start_year=2025).frames(): ...
    """
    chosen = AskedManagement(scenario, n_kg_ha, retention_pct, practice)
    simus = _chosen_simus(lake, regions, simu_ids)
    runs = lake.arrow("scenarios").to_pandas()
    runs = runs[runs.region.isin(simus.region)]
    settings = lake.manifest["settings"]
    outlook, earliest = Outlook(**settings["outlook"]), int(runs.groupby("region").first_year.min().max())

    assert YEAR.range
    latest = int(YEAR.range[1])
    first_year = _whole("first_year", first_year, earliest - 1, latest) or earliest
    last_year = _whole("last_year", last_year, first_year, latest)
    last_year = last_year or max(outlook.until(int(runs.last_year.max())), first_year)
    adoption = _whole("start_year", start_year, earliest, last_year) or earliest
    _whole("stop_year", stop_year, adoption + 1, latest)
    _whole("resample_from", resample_from, earliest, latest)
    most_draws = MAX_VALUES // (last_year - int(runs.first_year.min()) + 2)
    chance = Chance(
        settings["seed"] if seed is None else _whole("seed", seed, 0, 2**63) or 0,
        _whole("draws", draws, 1, most_draws) or min(outlook.draws, most_draws),
        settings["accounting"]["region_correlation"],
    )
    if response not in ("soc", "effect"):
        raise InputError(f"The response is 'soc' or 'effect', not {response!r}.")
    chosen.check(runs)
    years, conditions = range(first_year, last_year + 1), Conditions(start_year, stop_year, climate)

    def paths_of(region: str, ids: np.ndarray) -> CarbonPaths:
        model = load_model(lake, region)
        model = model.subset(np.searchsorted(model.simu_ids, ids))
        return carbon_paths(model, years[-1], chosen.management(model), response, conditions, resample_from)

    return SimulatedPaths(simus, paths_of, response, years, chance)


def _whole(name: str, value: int | None, least: int, most: int) -> int | None:
    if value is not None and not (isinstance(value, Integral) and least <= value <= most):
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")
    return None if value is None else int(value)


def _chosen_simus(
    lake: Lake, regions: Collection[str] | None, simu_ids: Collection[int] | None
) -> pd.DataFrame:
    simus = modelled_simus(lake)
    for name, given in (("region", regions), ("simu_id", simu_ids)):
        if given is not None:
            asked = [given] if isinstance(given, str | Integral) else list(given)
            known = simus.region if name == "region" else users_ids(simus)
            if not asked or (unknown := sorted(set(asked) - set(known), key=str)):
                fault = f"There is no model for {name} {some(unknown)}" if asked else f"No {name} is given"
                raise InputError(f"{fault}. Choose among {some(known.unique())}.")
            simus = simus[known.isin(asked)]
    return simus
