"""A small invented region whose carbon follows a known law, and ways to run the models on it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from soc_pipeline.app.building import build
from soc_pipeline.app.steps import epic, geo, metamodel, observations
from soc_pipeline.app.study import load_study
from soc_pipeline.metamodel.cube import read_cube
from soc_pipeline.metamodel.pools import fit_pools
from soc_pipeline.metamodel.region import RegionInputs, fit_region
from soc_pipeline.metamodel.responses import ModelResponses
from soc_pipeline.metamodel.settings import Models
from soc_pipeline.metamodel.store import model_from_arrays
from soc_pipeline.metamodel.tables import MODEL_ARRAYS

FIRST_YEAR = 1990
BASELINE = "N100_R50"
GRID = {f"N{n}_R{r}": (n, r, None) for n in (50, 100, 200) for r in (0, 50, 90)}


def inflow(simus, n_kg_ha, retention_pct):
    """Carbon reaching the slow pool, t/ha/yr."""
    return simus["vigour"] * (0.6 + 0.01 * simus["clay_pct"]) * grain(n_kg_ha) * (0.1 + retention_pct / 800)


def grain(n_kg_ha):
    return 3 + 6 * n_kg_ha / (n_kg_ha + 80)


def true_effect(simus, n_kg_ha, retention_pct, age):
    extra = inflow(simus, n_kg_ha, retention_pct) - inflow(simus, 100, 50)
    return (extra * (1 - 0.96**age) / 0.04).to_numpy()


@dataclass(frozen=True)
class Land:
    simus: pd.DataFrame
    runs: pd.DataFrame
    weather: pd.DataFrame | None

    def without(self, rows):
        return replace(self, runs=self.runs[~rows])

    def tables(self):
        means = dict.fromkeys(
            {"n_applied_kg_ha", "organic_n_kg_ha", "residue_retention_pct"} & set(self.runs), "mean"
        )
        scenarios = self.runs.groupby("scenario").agg(means | {"practice": "first"}).reset_index()
        return {"hypercube": self.runs, "scenarios": scenarios, "simus": self.simus} | (
            {} if self.weather is None else {"weather_monthly": self.weather}
        )

    def cube(self, **settings):
        runs, scenarios = pa.Table.from_pandas(self.runs), self.tables()["scenarios"]
        return read_cube("XX", runs, scenarios, self.simus, self.weather, Models(**settings))[0]

    def mean_model(self, **settings):
        return fit_pools(self.cube(**settings))

    def fit(self, warming=None, **settings):
        runs, scenarios = pa.Table.from_pandas(self.runs), self.tables()["scenarios"]
        result = fit_region(
            RegionInputs("XX", self.simus, runs, scenarios, self.weather, warming), Models(**settings)
        )
        return Fitted(result, model_from_arrays(result.tables[MODEL_ARRAYS]), self)

    def write_study(self, folder, text="", with_epic=True):
        self.simus.drop(columns=["vigour", "weather_cell", "baseline"]).to_csv(
            folder / "simus.csv", index=False
        )
        self.runs.drop(columns=["practice", "soc0_epic_t_c_ha"]).to_parquet(folder / "runs.parquet")
        sections = '[simus]\npath = "simus.csv"\n' + '[epic]\npath = "runs.parquet"\n' * with_epic
        (folder / "study.toml").write_text(f'name = "test"\nbaseline = "{BASELINE}"\n{sections}{text}')
        return folder / "study.toml"


@dataclass(frozen=True)
class Fitted:
    result: object
    model: object
    land: Land

    def __getitem__(self, name):
        return next(rows for table, rows in self.result.tables.items() if table.name == name).to_pandas()

    def responses(self):
        runs, scenarios = pa.Table.from_pandas(self.land.runs), self.land.tables()["scenarios"]
        return ModelResponses(
            self.model, scenarios, lambda table, _: runs if table.name == "hypercube" else None
        )


def build_models(study, until="regional"):
    steps = (*geo.STEPS, *epic.STEPS, *observations.STEPS, *metamodel.STEPS)
    return build(load_study(study), study.parent / "lake", workers=1, until=until, steps=steps)


def make_land(n_simus=24, n_years=25, scenarios=GRID, seed=0, hidden=0.03, noise=0.05):
    """One pool that loses 4 % a year, and a quick dip after each warm year."""
    rng = np.random.default_rng(seed)
    simus = pd.DataFrame(
        {
            "simu_id": np.arange(n_simus) + 1,
            "region": "XX",
            "lon": 10 + np.arange(n_simus) / 10,
            "lat": 50.0,
            "area_ha": 100.0,
            "cropland_ha": 100.0,
            "weather_cell": np.arange(n_simus) % 2,
            "baseline": BASELINE,
            "soc0_t_c_ha": rng.uniform(35, 75, n_simus),
            "clay_pct": rng.uniform(8, 45, n_simus),
            "vigour": np.exp(rng.normal(0, hidden, n_simus)),
        }
    )
    warmth = rng.normal(0, 1, (2, n_years))
    weather = pd.MultiIndex.from_product(
        [range(2), FIRST_YEAR + np.arange(n_years), range(1, 13)], names=["weather_cell", "year", "month"]
    ).to_frame(index=False)
    weather["tmean_c"] = 9 + warmth.repeat(12) + rng.normal(0, 0.5, len(weather))
    weather["prcp_mm"] = rng.gamma(6, 10, len(weather))
    age = np.arange(n_years) + 1
    dip = np.array([np.convolve(series, -0.2 * 0.7 ** (age - 1))[:n_years] for series in warmth])
    start, runs = simus[["soc0_t_c_ha"]].to_numpy(), []
    for name, (n_kg_ha, retention_pct, practice) in scenarios.items():
        kept = 50 if retention_pct is None else retention_pct
        gain = inflow(simus, n_kg_ha, kept).to_numpy()[:, None] + 0.2 * (practice == "no-till")
        soc = start + (gain / 0.04 - 0.6 * start) * (1 - 0.96**age) + dip[simus["weather_cell"]]
        harvest = grain(n_kg_ha) * (simus["vigour"] * (0.8 + simus["clay_pct"] / 100)).to_numpy()[:, None]
        harvest = (harvest * (1 - 0.05 * warmth[simus["weather_cell"]])).ravel()
        columns = {
            "simu_id": simus["simu_id"].to_numpy().repeat(n_years),
            "scenario": name,
            "year": np.tile(FIRST_YEAR + age - 1, n_simus),
            "soc_t_c_ha": (soc + rng.normal(0, noise, soc.shape)).ravel(),
            "n_applied_kg_ha": float(n_kg_ha),
            "residue_retention_pct": np.nan if retention_pct is None else float(retention_pct),
            "yield_t_dm_ha": harvest,
            "residue_removed_t_dm_ha": harvest * (1 - kept / 100),
            "residue_c_t_c_ha": harvest * (0.2 + 0.004 * kept),
            "crop": np.tile(np.resize(["WWHT", "CORN"], n_years), n_simus),
            "soc0_epic_t_c_ha": np.nan,
            "practice": practice,
        }
        runs.append(pd.DataFrame(columns))
    return Land(
        simus, pd.concat(runs).sort_values(["simu_id", "scenario", "year"], ignore_index=True), weather
    )
