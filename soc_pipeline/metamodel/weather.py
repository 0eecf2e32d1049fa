"""Monthly weather as an array, and the quantities that the `pools` model takes from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from soc_pipeline.metamodel.gaps import fill, mean_known

NO_CELL = -1
FUTURE_FROM = 2035  # weather that reaches this year cannot be a record of the past
SEASONS = ("jan_mar", "apr_jun", "jul_sep", "oct_dec")
NORMALS = {  # the site covariates that describe a cell's climate: the variable and the months of each mean
    "normal_tmean_c": ("tmean_c", slice(12)),
    "normal_prcp_mm": ("prcp_mm", slice(12)),
    "normal_apr_sep_prcp_mm": ("prcp_mm", slice(3, 9)),
}
COMPLETE_SHARE = 0.9  # a year with this share of the fullest year's values counts as complete; a judgement


@dataclass(frozen=True)
class CellWeather:
    """One series of months for each weather cell. NaN marks a missing month."""

    cells: np.ndarray  # ascending, starting with NO_CELL, which has no values
    variables: tuple[str, ...]
    first_year: int
    monthly: np.ndarray  # (cells, years, variables, 12)

    @classmethod
    def of(cls, table: pd.DataFrame | None, variables: Sequence[str], first_year: int) -> "CellWeather":
        """From rows like `weather_monthly`: the years from `first_year` on, of the variables with a value."""
        if table is not None:
            table = table[table["year"] >= first_year]
            variables = [name for name in variables if name in table and table[name].notna().any()]
        if table is None or not variables:
            return cls(np.array([NO_CELL]), (), first_year, np.empty((1, 0, 0, 12)))
        cells = np.union1d(table["weather_cell"], [NO_CELL])
        year = table["year"].to_numpy() - first_year
        monthly = np.full((len(cells), year.max() + 1, len(variables), 12), np.nan)
        cell = np.searchsorted(cells, table["weather_cell"])
        monthly[cell, year, :, table["month"].to_numpy() - 1] = table[list(variables)].to_numpy(float)
        return cls(cells, tuple(variables), first_year, monthly)

    def rows(self, weather_cells: np.ndarray) -> np.ndarray:
        """Where each cell is in `monthly`. An unknown cell gets the row of NO_CELL."""
        rows = np.searchsorted(self.cells, weather_cells).clip(max=len(self.cells) - 1)
        return np.where(self.cells[rows] == weather_cells, rows, np.searchsorted(self.cells, NO_CELL))

    def years(self, count: int) -> np.ndarray:
        """`monthly`, cut or padded with NaN to this many years."""
        return first_years(self.monthly, count)

    def like(self, other: "CellWeather", n_years: int) -> np.ndarray:
        """`monthly` for so many years, with the cells and variables of another series."""
        monthly = np.full((len(other.cells), n_years, len(other.variables), 12), np.nan)
        own, rows = self.years(n_years), self.rows(other.cells)
        for i, name in enumerate(other.variables):
            if name in self.variables:
                monthly[:, :, i] = own[rows, :, self.variables.index(name)]
        return monthly


def first_years(monthly: np.ndarray, count: int) -> np.ndarray:
    """(cells, years, variables, 12), cut or padded with NaN to this many years."""
    if count <= monthly.shape[1]:
        return monthly[:, :count]
    padding = np.full((len(monthly), count - monthly.shape[1], *monthly.shape[2:]), np.nan)
    return np.concatenate([monthly, padding], 1)


def complete_years(monthly: np.ndarray) -> np.ndarray:
    """The positions of the years whose weather is nearly complete, and so can stand in for another year's."""
    known = (~np.isnan(monthly)).sum((0, 2, 3))
    return np.flatnonzero(known > COMPLETE_SHARE * known.max(initial=0))


def normal_climate(variables: Sequence[str], normals: np.ndarray) -> dict[str, np.ndarray]:
    """Each of NORMALS by cell, from the monthly normals (cells, variables, 12)."""
    return {
        name: normals[:, variables.index(variable), months].mean(1)
        for name, (variable, months) in NORMALS.items()
        if variable in variables
    }


def seasonal_anomalies(monthly: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """(cells, years, variables x seasons): each quarter's departure from the normal, or 0 in a gap."""
    months = fill(monthly - normals[:, None], 0).reshape(
        *monthly.shape[:2], monthly.shape[2] * len(SEASONS), 3
    )
    return (months[..., 0] + months[..., 1] + months[..., 2]) / 3  # many times quicker than `mean`


def yearly_warmth(weather: CellWeather, normals: np.ndarray, n_years: int) -> np.ndarray:
    """(cells, years): each year's departure from the normal temperature, in degrees; 0 if it is unknown."""
    if "tmean_c" not in weather.variables:
        return np.zeros((len(weather.cells), n_years))
    column = weather.variables.index("tmean_c")
    return np.nan_to_num(mean_known(weather.years(n_years)[:, :, column] - normals[:, None, column], 2))
