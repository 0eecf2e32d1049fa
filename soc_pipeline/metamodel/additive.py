"""The meta-model paper's model: SOC, or its yearly change, on that year's weather, management and soil."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from soc_pipeline.metamodel.cube import FLOWS, SOIL, Cube, Places, constant_runs
from soc_pipeline.metamodel.fits import Fit, regress
from soc_pipeline.metamodel.runs import Runs
from soc_pipeline.regression import Block, Panel, Problem, importance

PAPER_COVARIATES = (*SOIL, "tmean_c", "prcp_mm", *FLOWS)  # also their order of entry in `importance`
RESIDUE_RESULTS = ("residue_c_t_c_ha", "residue_removed_t_dm_ha")  # unknown for a run that was not made
MAX_VARIABLES = 14  # each one more doubles the orders to average over


@dataclass(frozen=True)
class Additive:
    """The design of y = intercept + sum of coefficient x covariate, on a grid of runs x years.

    The covariates are the paper's: the year's twelve temperatures and twelve sums of rain, that year's N,
    retention and residues, and the soil. Each practice adds a term.
    """

    design: Panel
    terms: list[str]
    variables: list[str]  # of each term
    complete: np.ndarray  # (runs, years): rows that have every covariate
    simu_of_run: np.ndarray

    @classmethod
    def of(
        cls,
        places: Places,
        simu_of_run: np.ndarray,
        n_years: int,
        flows: Mapping[str, np.ndarray],
        practice_of_run: np.ndarray,
        with_weather: bool = True,
    ) -> "Additive":
        """`flows` are (runs, years). A covariate that no run has is left out."""
        n_runs = len(simu_of_run)
        static = {"intercept": np.ones(n_runs)}
        static |= {
            f"practice[{p}]": 1.0 * (practice_of_run == p) for p in sorted(set(practice_of_run) - {""})
        }
        complete, yearly = np.ones((n_runs, n_years), bool), {}
        for name, values in flows.items():
            if (lacking := np.isnan(values)).all():
                continue
            complete &= ~lacking
            highest = np.fmax.reduce(values, 1)
            if (values < highest[:, None]).any():
                yearly[name] = np.where(lacking, 0, values)
            else:
                static[name] = np.nan_to_num(highest)
        for name, values in places.soil.items():
            if not (lacking := np.isnan(values[simu_of_run])).all():
                complete[lacking] = False
                static[name] = np.nan_to_num(values[simu_of_run])
        blocks = [Block(np.ones((n_years, 1)), np.column_stack(list(static.values())))]
        if yearly:
            blocks.append(Block(np.stack(list(yearly.values()), 2)))
        terms = [*static, *yearly]
        variables = [term.partition("[")[0] if term.startswith("practice[") else term for term in terms]

        # Weather comes last: where there are few weather years, it is its columns that are redundant.
        cell = places.weather.rows(places.weather_cells)[simu_of_run]
        monthly = places.weather.years(n_years)
        known = ~np.isnan(monthly[np.unique(cell)]).any(3).all((0, 1))
        if with_weather and known.any():
            monthly = monthly[:, :, known].reshape(len(monthly), n_years, -1)
            complete &= ~np.isnan(monthly).any(2)[cell]
            blocks.append(Block(np.nan_to_num(monthly), group=cell))
            for name in np.array(places.weather.variables)[known].tolist():
                terms += [f"{name}_{month:02}" for month in range(1, 13)]
                variables += [name] * 12
        return cls(Panel(n_runs, n_years, blocks), terms, variables, complete, simu_of_run)

    @classmethod
    def of_runs(cls, cube: Cube, runs: Runs) -> "Additive":
        """The design of the constant runs, with one run for each of the cube's SimUs and scenarios."""
        n_simus, n_scenarios, n_years = cube.soc.shape
        flows = {name: constant_runs(cube, runs, name) for name in FLOWS}
        if (unstated := np.isnan(cube.retention_pct)).any() and not unstated.all():
            # Such a scenario has a practice, whose own term takes the place of the figure.
            flows["residue_retention_pct"] = np.where(unstated[:, None], 0, flows["residue_retention_pct"])
        return cls.of(
            cube.places,
            np.repeat(np.arange(n_simus), n_scenarios),
            n_years,
            {name: values.reshape(-1, n_years) for name, values in flows.items()},
            np.tile(np.array(cube.practices, object), n_simus),
        )

    def fit(self, response: str, y: np.ndarray, quantiles: Sequence[float]) -> tuple[Fit, dict] | None:
        """The fit and its variables' importance; None if no row is complete."""
        y = y.ravel()
        used = self.complete.ravel() & ~np.isnan(y)
        if not used.any():
            return None
        problem = Problem(self.design, used)
        estimate, std_error, scores = regress(
            problem, y, problem.mean(y), quantiles, self.simu_of_run, y[used].var()
        )
        shares = importance(problem, y, self._groups())
        ranking = {
            "model": "additive",
            "response": response,
            "position": np.arange(len(shares.sequential)) + 1,
            "variable": list(shares.sequential),
            "sequential_r2": list(shares.sequential.values()),
            "shapley_r2": list(shares.shapley.values()),
        }
        return Fit("additive", response, quantiles, self.terms, estimate, std_error, scores), ranking

    def fitted(self, fit: Fit, statistic: str = "mean") -> np.ndarray:
        """(runs, years), with NaN in rows that lack a covariate."""
        values = self.design.dot(fit.estimate[fit.statistics.index(statistic)])
        return np.where(self.complete, values.reshape(self.complete.shape), np.nan)

    def _groups(self) -> dict[str, list[int]]:
        """The columns of each variable, in their order of entry."""
        order = [
            name for name in dict.fromkeys((*PAPER_COVARIATES, *self.variables[1:])) if name in self.variables
        ]
        groups: dict[str, list[int]] = {}
        for place, name in enumerate(order):
            label = name if place < MAX_VARIABLES - 1 or len(order) <= MAX_VARIABLES else "further covariates"
            groups.setdefault(label, []).extend(i for i, of in enumerate(self.variables) if of == name)
        return groups
