"""A region's responses, as its `pools` model and the simulator's runs give them."""

import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cache, lru_cache
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa

from soc_pipeline.contracts.hypercube import HARVESTS, HYPERCUBE, SCENARIOS, simulator_of
from soc_pipeline.contracts.responses import (
    AMENDMENT_C,
    COMPOST_C,
    THROUGHOUT,
    TODAYS_CLIMATE,
    Conditions,
    Extrapolation,
    Flows,
    Material,
    PracticeKind,
    against_baseline,
)
from soc_pipeline.core.schema import Table
from soc_pipeline.metamodel.bands import Prediction
from soc_pipeline.metamodel.factors import FIRST_PRACTICE, NITROGEN, RETENTION
from soc_pipeline.metamodel.harvest import COLUMNS, RegionFlows
from soc_pipeline.metamodel.model import RegionModel
from soc_pipeline.metamodel.runs import KEY_COLUMNS
from soc_pipeline.metamodel.store import model_from_arrays
from soc_pipeline.metamodel.tables import MODEL_ARRAYS
from soc_pipeline.metamodel.terms import ManagementTerms
from soc_pipeline.metamodel.weather import FUTURE_FROM

# Gives the region's rows of a table, or those of some columns that it has; None if there is no such table.
ReadColumns = Callable[[Table, Sequence[str] | None], pa.Table | None]

STOCK = "soc_t_c_ha"
STUDY_WEATHER = "the study's weather"  # the name of a future whose weather is given without one
SAME_AMENDMENT = 0.05  # amounts that differ by a smaller share are the same dose; a judgement
REDUCED_TILLAGE_NAMES = re.compile(r"min|reduc|conserv|mulch|strip|shallow|^[mr]t$", re.IGNORECASE)
PLOUGHING_NAMES = re.compile(r"^(plough|plow|conv|full)", re.IGNORECASE)


class ModelResponses:
    """Fulfils `contracts.responses.Responses`, which documents its attributes and methods.

    `scenarios` is the region's part of that table. The runs are read once, and only if flows or their own
    gains are wanted, since that costs more than all the rest.
    """

    def __init__(self, model: RegionModel, scenarios: pd.DataFrame, read: ReadColumns) -> None:
        columns = (*KEY_COLUMNS, *COLUMNS)
        self._flows = cache(lambda: RegionFlows(model, read(HYPERCUBE, columns), read(HARVESTS, columns)))
        self._stock_of_rows = cache(lambda: np.asarray(cast(pa.Table, read(HYPERCUBE, [STOCK]))[STOCK]))
        self.region, self.scenarios, self.simulator = model.region, model.scenarios, simulator_of(scenarios)
        self.first_year, self.last_simulated_year = model.first_year, model.last_simulated_year
        position = {name: row for row, name in enumerate(scenarios["scenario"])}
        self._described = scenarios.take([position[name] for name in model.scenarios])
        self.practices = tuple(name if isinstance(name, str) else "" for name in self._described["practice"])
        self.climates = tuple(climate_name(model, name) for name in model.climates.names)
        self.correction_relative_sd = model.correction.relative_sd
        self.measured_kinds = cast(tuple[PracticeKind, ...], model.correction.kinds)
        self._select(model, np.arange(len(model.simu_ids)))

    def _select(self, model: RegionModel, units: np.ndarray) -> None:
        self._model, self._units = model, units
        self._effect_parts = lru_cache(1)(model.effect_parts)  # the gain's kinds and materials both need them
        self.simu_ids, self.baseline, self.n_rate_kg_ha = model.simu_ids, model.baseline, model.sites.n_kg_ha
        shape, terms = self.n_rate_kg_ha.shape, model.management_terms
        self.available = (
            model.sites.unavailable == 0 if len(model.sites.unavailable) else np.ones(shape, bool)
        )
        self.treated_share, self.room_relative_sd = np.ones(shape), np.zeros(shape)
        spared = (terms.tillage * [*map(_tillage_spared, terms.practices), 0])[terms.practice]
        self.tillage_share = spared - spared[self.baseline, None]

    def subset(self, units: np.ndarray | slice) -> "ModelResponses":
        part = copy(self)
        part._select(self._model.subset(units), self._units[units])
        return part

    def gain(
        self, years: Sequence[int], conditions: Conditions = THROUGHOUT, quantiles: Sequence[float] = ()
    ) -> Prediction:
        return self._model.predict("effect", years, quantiles=quantiles, **self._keywords(conditions))

    def stock(
        self, years: Sequence[int], conditions: Conditions = THROUGHOUT, quantiles: Sequence[float] = ()
    ) -> Prediction:
        return self._model.predict("soc", years, quantiles=quantiles, **self._keywords(conditions))

    def gain_by_kind(
        self, years: Sequence[int], conditions: Conditions = THROUGHOUT
    ) -> Mapping[PracticeKind, np.ndarray]:
        parts, levers, _ = self._effect_parts(tuple(years), **self._keywords(conditions))
        return by_kind(self._model.management_terms, parts, levers)

    def gain_by_material(
        self, years: Sequence[int], conditions: Conditions = THROUGHOUT
    ) -> Mapping[Material, np.ndarray]:
        """Retention's part is straw's. A practice's is an amendment's, if it changes the amount spread."""
        (_, of_retention, of_practice), _, _ = self._effect_parts(tuple(years), **self._keywords(conditions))
        gains: dict[Material, np.ndarray] = {"straw": of_retention}
        spread = (
            self._described.reindex(columns=["amendment_c_t_c_ha", "organic_n_kg_ha"]).fillna(0).to_numpy()
        )
        amended = ~np.isclose(spread, spread[self.baseline, None], rtol=SAME_AMENDMENT).all(2)
        compost = self._is_compost | self._is_compost[self.baseline, None]
        for material, chosen in (("manure", amended & ~compost), ("compost", amended & compost)):
            if chosen.any():
                gains[cast(Material, material)] = of_practice * chosen[..., None]
        return gains

    def simulated_gain(self, years: Sequence[int], conditions: Conditions = THROUGHOUT) -> np.ndarray:
        climate = self._keywords(conditions)["climate"]
        climates = self._model.climates.names if climate is None else [climate]
        gains = [self._gain_of_runs(np.array(years), conditions, name) for name in climates]
        return self._model.correction.factor * np.mean(gains, 0)

    def _gain_of_runs(self, years: np.ndarray, conditions: Conditions, climate: str) -> np.ndarray:
        runs, usual = self._flows().runs, (np.arange(len(self._units)), self.baseline)
        made = (years >= runs.years.start) & (years < runs.years.stop)
        group = runs.named(conditions, climate)
        # Runs without a column of climates still belong to the one that `scenarios` names, if it names any.
        if group.climate is None and self._model.climates.of_runs not in ("", climate):
            made[:] = False
        asked = np.where(made, years - runs.years.start, 0)
        stock, constant = (
            runs.of(self._stock_of_rows(), each)[..., asked][self._units]
            for each in (group, runs.named(THROUGHOUT, climate))
        )
        stock[usual] = constant[usual]
        return np.where(made & ~np.isnan(stock), against_baseline(stock, self.baseline), np.nan)

    def flows(self, first_year: int, last_year: int, conditions: Conditions = THROUGHOUT) -> Flows:
        whole = self._flows().mean(first_year, last_year, Conditions(**self._keywords(conditions)))
        amounts = {name: values[self._units] for name, values in whole.amounts.items()}
        if self._is_compost.any():
            amounts[COMPOST_C] = amounts[AMENDMENT_C] * self._is_compost
        return Flows(
            amounts, whole.crops, {name: values[:, self._units] for name, values in whole.by_crop.items()}
        )

    def extrapolation(self, years: Sequence[int], conditions: Conditions = THROUGHOUT) -> Extrapolation:
        outside = self._model.extrapolation(None, years, response="effect", **self._keywords(conditions))
        return Extrapolation(outside.management, outside.any)

    @property
    def _is_compost(self) -> np.ndarray:
        """(options,): whether its name or its practice's says so. Any other amendment counts as manure."""
        labels = zip(self.scenarios, self.practices, strict=True)
        return np.array(["compost" in f"{name} {practice}".lower() for name, practice in labels])

    def _keywords(self, conditions: Conditions) -> dict:
        """The conditions as the model takes them."""
        climate = conditions.climate
        if climate in self.climates:
            climate = self._model.climates.names[self.climates.index(climate)]
        return {"start_year": conditions.start_year, "stop_year": conditions.stop_year, "climate": climate}


def model_responses(read: ReadColumns) -> ModelResponses | None:
    """A region's responses, given a way to read columns of its tables. None without a model of effects."""
    arrays = read(MODEL_ARRAYS, None)
    if arrays is None or not len(arrays) or not (model := model_from_arrays(arrays)).has_baseline:
        return None
    scenarios = read(SCENARIOS, None)
    assert scenarios is not None
    return ModelResponses(model, scenarios.to_pandas(), read)


def by_kind(terms: ManagementTerms, parts: np.ndarray, levers: np.ndarray) -> dict[PracticeKind, np.ndarray]:
    """The parts and levers of `RegionModel.effect_parts`, summed by kind of practice."""
    tills = np.r_[np.zeros(FIRST_PRACTICE, bool), terms.tillage_alone][levers[-1], None]
    return {
        "added_carbon": parts[RETENTION] + parts[-1] * ~tills,
        "nitrogen": parts[NITROGEN],
        "tillage": parts[-1] * tills,
    }


def climate_name(model: RegionModel, name: str) -> str:
    """What results call one of the model's climates, which may have no name of its own."""
    last_year = model.first_year + model.weather.monthly.shape[1] - 1
    return name or (
        STUDY_WEATHER if max(last_year, model.last_simulated_year) >= FUTURE_FROM else TODAYS_CLIMATE
    )


def _tillage_spared(practice: str) -> float:
    """How much of ploughing a practice of tillage spares, by its name: none, half, or else all."""
    return 0.0 if PLOUGHING_NAMES.search(practice) else 0.5 if REDUCED_TILLAGE_NAMES.search(practice) else 1.0
